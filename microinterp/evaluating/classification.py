"""How often a classifier is right on labelled data."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from microinterp.evaluating.names import SampleNames, largest
from microinterp.files.classes import Classifier
from microinterp.files.datasets import Dataset
from microinterp.files.entry import Entry
from microinterp.pages import Sheet, notebook
from microinterp.schema import Array, InputError

FEW_CLASSES = 4
"""Too few values for an embedding, so a small data set may lack most of them."""


class ClassScore(NamedTuple):
    number: int
    label: str
    samples: int
    precision: float | None
    """None if the model never gave this class."""

    recall: float | None
    """None if no sample has it."""


class Mistake(NamedTuple):
    input: str
    label: str
    answer: str
    score: float
    """Of the answer."""

    label_score: float


class Disagreement(NamedTuple):
    input: str
    label: str
    answer: str
    other_answer: str


class OtherScore(NamedTuple):
    """How the second model did on the same samples."""

    accuracy: float
    top_accuracy: float
    disagreements: list[Disagreement]


class Evaluation(NamedTuple):
    accuracy: float
    """From 0 to 1, over the samples that could be read."""

    samples: int
    correct: int
    top: int
    top_accuracy: float
    """The share whose label is among the `top` best classes."""

    classes: list[ClassScore]
    """Those that a sample has or the model gave."""

    confusion: Array
    """Counts, with a row for each of `classes` as a label and a column for each as an answer."""

    mistakes: list[Mistake]
    """From the one whose answer led its label by most."""

    against: OtherScore | None
    unreadable: list[str]
    """Each file that was left out, and why."""

    notes: list[str]
    engine: str

    @property
    def summary(self) -> str:
        top = f"; top {self.top}: {self.top_accuracy:.2%}" if self.top > 1 else ""
        return f"Accuracy {self.accuracy:.2%} ({self.correct:,} of {self.samples:,}){top}"

    @property
    def contrast(self) -> str:
        """The second model's result in a sentence, or nothing."""
        if not (other := self.against):
            return ""
        top = f"; top {self.top}: {other.top_accuracy:.2%}" if self.top > 1 else ""
        return (
            f"The other model: {other.accuracy:.2%}{top}. This one differs by "
            f"{100 * (self.accuracy - other.accuracy):+.2f} points, and they disagree on "
            f"{len(other.disagreements):,} of the samples."
        )

    def __repr__(self) -> str:
        return f"<Evaluation: {self.summary}>"

    def _repr_html_(self) -> str:
        lines = self.summary, self.contrast, *(f"Left out: {why}" for why in self.unreadable[:10])
        return notebook(lines, self.sheets())

    def sheets(self) -> list[Sheet]:
        """Those that have any rows."""
        classes = [
            [number, label, f"{samples:,}", *("" if s is None else f"{s:.1%}" for s in shares)]
            for number, label, samples, *shares in self.classes
        ]
        mistakes = [[*m[:3], f"{m.score:.3f}", f"{m.label_score:.3f}"] for m in self.mistakes]
        disagreements = self.against.disagreements if self.against else []
        sheets = (
            Sheet("By class", [">Class", "Label", ">Samples", ">Precision", ">Recall"], classes),
            Sheet(
                "Worst mistakes", ["Input", "Label", "Answer", ">Score", ">Label's score"], mistakes
            ),
            Sheet("Disagreements", ["Input", "Label", "This model", "The other"], disagreements),
        )
        return [sheet for sheet in sheets if sheet.rows]


def conclude(
    tallies: Sequence["Tally"],
    truth: Array,
    spell: "Names",
    mistakes: int,
    dataset: Dataset,
    engine: str,
) -> Evaluation:
    top = tallies[0].top
    answers, *others = (np.concatenate(tally.answers) for tally in tallies)
    correct, other = int(np.count_nonzero(answers == truth)), None
    for theirs in others:
        differing = np.flatnonzero(answers != theirs)
        other = OtherScore(
            float(np.mean(theirs == truth)),
            tallies[1].in_top / len(truth),
            list(map(Disagreement, *spell.columns(differing, truth, answers, theirs))),
        )
    given, due = np.concatenate(tallies[0].wrong_scores, axis=1)
    worst = largest(given - due, mistakes)
    described = spell.columns(np.flatnonzero(answers != truth)[worst], truth, answers)
    return Evaluation(
        correct / len(truth),
        len(truth),
        correct,
        top,
        tallies[0].in_top / len(truth),
        *_by_class(truth, answers, spell),
        list(map(Mistake, *described, given[worst].tolist(), due[worst].tolist())),
        other,
        dataset.unreadable,
        [*dataset.notes, *tallies[0].classifier.notes],
        engine,
    )


def check_classes(entry: Entry, count: int, truth: Array) -> None:
    """Where the model does not show that its values are classes, the data's labels must."""
    seen = np.count_nonzero(np.bincount(truth))
    is_computed = any(port.maker for port in entry.outputs)
    mirrors_input = is_computed and any(port.size == count for port in entry.inputs)
    if (mirrors_input and seen < count) or (count > FEW_CLASSES and 2 * seen <= count):
        kind = "an autoencoder" if mirrors_input else "an embedder"
        raise InputError(
            f"the data has {seen} classes, and the model gives {count} values with no softmax, "
            f"as {kind} does; if they are the scores of classes, pass --labels or --top, "
            "and if they are quantities, --regression"
        )


class Tally:
    """What is kept of one model's scores."""

    def __init__(self, entry: Entry, classifier: Classifier, top: int) -> None:
        self._takes = entry.ends.takes
        self.classifier, self.top, self.in_top = classifier, top, 0
        self.answers: list[Array] = []
        self.wrong_scores: list[Array] = []
        """Of the answers that are wrong, and of their labels."""

    def add(self, outputs: Iterable[Sequence[Array]], truth: Array, is_recording: bool) -> None:
        scores = np.concatenate(list(map(self._scores, outputs)))
        if is_recording:
            scores = self._of_recording(scores)
        self.answers.append(answers := scores.argmax(axis=1))
        if np.isnan(scores.max()):
            self.classifier.notes.add("some scores are NaN, which counts as the highest")
        wrong = np.flatnonzero(answers != truth)
        labels, due = truth[wrong], scores[wrong, truth[wrong]]
        self.wrong_scores.append(np.array([scores[wrong, answers[wrong]], due], np.float64))
        self.in_top += len(truth) - len(wrong)
        if self.top > 1:
            # Of equal scores the first class leads, as it does for the answer.
            rivals, due = scores[wrong], due[:, np.newaxis]
            is_before = np.arange(scores.shape[1]) < labels[:, np.newaxis]
            behind = (rivals < due) | ((rivals == due) & ~is_before)
            self.in_top += int(np.count_nonzero(behind.sum(axis=1) > scores.shape[1] - self.top))

    def _of_recording(self, scores: Array) -> Array:
        takes, head = self._takes, self.classifier.head
        scores = scores[takes.delay if takes else 0 :]
        if takes and head and head.kind == "sigmoid":
            # A wake word takes up a moment of its recording.
            self.classifier.notes.add("a recording's score is the highest of its windows'")
            return scores[[scores[:, 1].argmax()]]
        if len(scores) > 1:
            self.classifier.notes.add("a recording's scores are the mean of its windows'")
        mean: Array = scores.mean(axis=0, keepdims=True)
        return mean

    def _scores(self, outputs: Sequence[Array]) -> Array:
        scores = self.classifier.scores(outputs)
        if scores is None or scores.shape[1] != self.classifier.count:
            shapes = [list(array.shape[1:]) for array in outputs]
            raise InputError(f"the model gives {shapes}, and not one score for each class")
        return scores


class Names(NamedTuple):
    samples: SampleNames
    classes: Mapping[int, str]

    def of_class(self, number: int) -> str:
        return self.classes.get(number) or str(number)

    def columns(self, samples: Array, *classes: Array) -> list[list[str]]:
        named = (list(map(self.of_class, numbers[samples].tolist())) for numbers in classes)
        return [[self.samples[number] for number in samples.tolist()], *named]


def _by_class(truth: Array, answers: Array, names: Names) -> tuple[list[ClassScore], Array]:
    size = max(truth.max(), answers.max()) + 1
    had, given = (np.bincount(numbers, minlength=size) for numbers in (truth, answers))
    is_seen = had + given > 0
    seen, places = np.flatnonzero(is_seen), np.cumsum(is_seen) - 1
    cells = np.bincount(places[truth] * len(seen) + places[answers], minlength=len(seen) ** 2)
    confusion = cells.reshape(len(seen), len(seen))
    counts = zip(
        *(a.tolist() for a in (seen, had[seen], given[seen], confusion.diagonal())), strict=True
    )
    return [
        ClassScore(
            n, names.of_class(n), due, right / said if said else None, right / due if due else None
        )
        for n, due, said, right in counts
    ], confusion

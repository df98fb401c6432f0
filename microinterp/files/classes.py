"""A model's outputs, read as classes, detected objects or a mask, and given their names."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from microinterp.files.feeds import StrPath, blaming
from microinterp.files.heads import Evidence, Head, find_head, hint
from microinterp.files.labels import read_labels
from microinterp.files.notes import Notes
from microinterp.files.reading import Decoding
from microinterp.graph.ports import Port, listed
from microinterp.schema import Array, InputError, Model, Subgraph
from microinterp.schema.metadata import readable_files
from microinterp.schema.ultralytics import read_ultralytics
from microinterp.schema.wrapped import Gives

RAW_THRESHOLD, USUAL_THRESHOLD = 0.25, 0.5
DEFAULT_TOP = 3
SEEN = 0.5
"""The least score of a key point that is printed or drawn."""


class NoHeadError(InputError):
    """Classes are asked of a model that shows none."""


class Class(NamedTuple):
    number: int
    label: str | None
    score: float
    box: tuple[float, ...] | None = None
    """Top, left, bottom and right of a detected object, as shares of the picture's size."""

    angle: float | None = None
    """In radians, by which the box is turned clockwise about its centre."""

    key_points: tuple[tuple[float, ...], ...] | None = None
    """The y and x of each, as shares too, and its score."""


class Classifier:
    """Finds the outputs that hold the answer, and the names of their classes.

    `labels` and `top` say that the model has classes. Without them, the model must show it.
    """

    def __init__(
        self,
        content: bytes,
        model: Model,
        graph: Subgraph,
        outputs: Sequence[Port],
        labels: StrPath | None = None,
        top: int | None = None,
        decoding: Decoding | None = None,
        draws: bool = False,
    ) -> None:
        self.top, decoding = top, decoding or Decoding()
        self.labels: dict[int, str] = {}
        self.notes = Notes()
        attached = readable_files(content)
        self.evidence = Evidence(
            model, graph, outputs, read_ultralytics(attached), decoding, bool(labels or top)
        )
        if labels:
            read = partial(read_labels, Path(labels).read_bytes(), suffix=Path(labels).suffix)
            self.evidence = self.evidence._replace(fits_labels=partial(_succeeds, read))
        is_asked = bool(labels or top or draws or decoding.threshold is not None)
        self.head = head = self._find_head(is_asked)
        self.count = head.classes if head else 0
        if not head:
            return
        if head.note:
            self.notes.add(head.note)
        self._positions = [outputs.index(port) for port in head.ports]
        self.threshold = _threshold(head, decoding.threshold, self.evidence.ends.gives)
        if head.kind == "picture" and (labels or top):
            raise InputError("a picture has no classes for --labels or --top")
        if labels:
            with blaming(labels):
                self.labels = read(self.count, detects=head.finds_boxes)
        else:
            self.labels = self._own_labels(attached, head)
        self._is_wanted = bool(is_asked or self.labels)

    def _find_head(self, is_asked: bool) -> Head | None:
        evidence = self.evidence
        if evidence.decoding.kind == "none":
            if is_asked or evidence.decoding.anchors:
                raise InputError("--decode none gives plain values, with no classes and no drawing")
            return None
        head = find_head(evidence)
        if head and (is_asked or head.is_evident):
            return head
        advice = hint(evidence)
        if is_asked:
            raise NoHeadError(
                "nothing shows that an output holds classes, boxes or a mask; the model gives "
                f"{listed(evidence.outputs)}; "
                + (f"{advice}; " if advice else "")
                + "--out with an .npz saves the plain values"
            )
        if advice:
            self.notes.add(f"the outputs are plain values; {advice}")
        return None

    def _own_labels(self, attached: Mapping[str, bytes], head: Head) -> dict[int, str]:
        """A list that does not fit is left aside, since it would shift the names."""
        name = next((port.metadata.labels for port in head.ports if port.metadata.labels), "")
        if gives := self.evidence.ends.gives:
            return {number: label for number, label in enumerate(gives.labels) if label}
        try:
            if described := self.evidence.ultralytics:
                name, count = described.file, len(described.names)
                if self.count not in (0, count):
                    raise InputError(f"it has {count} names for {self.count} classes")
                return dict(enumerate(described.names))
            if name and name not in attached:
                raise InputError("the file is missing or damaged")
            if name:
                return read_labels(
                    attached[name],
                    self.count,
                    suffix=Path(name).suffix,
                    detects=head.finds_boxes,
                    may_be_short=not head.gives_scores,
                )
        except InputError as error:
            self.notes.add(f"the model's own {name!r} is left aside: {error}")
        return {}

    def scores(self, outputs: Sequence[Array]) -> Array | None:
        """[samples, classes], from a batch of real values; None if they are not such scores."""
        if not (self.head and self.head.gives_scores):
            return None
        scores = self.of_head(outputs)[0].real
        if self.head.kind == "sigmoid":
            second = self.head.as_scores(scores.astype(np.float64).reshape(len(scores), -1))
            scores = np.stack([1 - second, second], axis=-1)
        if scores[0].size > self.count and scores.shape[-1] == self.count:
            if not self._is_wanted:
                return None
            self.notes.add("scores are averaged over the output's steps; --out saves each")
            scores = scores.reshape(len(scores), -1, self.count).mean(axis=1, dtype=np.float64)
        return scores.reshape(len(scores), -1)

    def classes(self, outputs: Sequence[Array]) -> list[list[Class]] | None:
        """The best classes of each sample of a batch; None for other kinds of model."""
        if (scores := self.scores(outputs)) is None:
            return None
        scores, name = scores.astype(np.float64), self.labels.get
        best = np.argsort(-scores, kind="stable")[:, : self.top or DEFAULT_TOP]
        rows = zip(best.tolist(), np.take_along_axis(scores, best, 1).tolist(), strict=True)
        return [list(map(Class, numbers, map(name, numbers), row)) for numbers, row in rows]

    def of_head(self, outputs: Sequence[Array]) -> list[Array]:
        return [outputs[position] for position in self._positions]


def class_names(
    content: bytes, model: Model, graph: Subgraph, outputs: Sequence[Port], labels: StrPath | None
) -> dict[int, str]:
    """Names for whoever decodes the outputs, and so also where nothing shows what they are."""
    with suppress(NoHeadError):
        return Classifier(content, model, graph, outputs, labels).labels
    if [port.made_by for port in outputs] == ["SOFTMAX"] and len(outputs[0].shape) == 4:
        return Classifier(content, model, graph, outputs, labels, None, Decoding("fomo")).labels
    assert labels
    with blaming(labels):
        return read_labels(Path(labels).read_bytes(), 0, suffix=Path(labels).suffix, detects=True)


def _threshold(head: Head, given: float | None, gives: Gives | None) -> float:
    if given is None and gives:
        return gives.threshold
    if given is None:
        return RAW_THRESHOLD if head.kind in ("yolo", "darknet", "anchored") else USUAL_THRESHOLD
    if gives and head.finds_boxes and given < gives.threshold:
        raise InputError(
            f"the model is wrapped to drop boxes below {gives.threshold:g}; "
            f"for --threshold {given:g}, wrap it again"
        )
    is_lone = head.kind == "mask" and head.grid[2] == 1 and head.holds != "classes"
    if not (head.finds_boxes or is_lone):
        raise InputError(
            f"--threshold is for boxes or a mask of one score, but the model gives {head.ports[0]}"
        )
    return given


def _succeeds(read: Callable[[int], object], classes: int) -> bool:
    with suppress(InputError):
        return bool(read(classes))
    return False

"""Runs a model on files."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from microinterp.ends.answers import Answers
from microinterp.files.classes import Class, Classifier
from microinterp.files.entry import Entry
from microinterp.files.feeds import PICTURES, Feeds, Source, StrPath
from microinterp.files.heads import as_trained
from microinterp.files.reading import Decoding, Reading
from microinterp.files.runner import Runner
from microinterp.files.saving import OutputFile
from microinterp.files.values import affine
from microinterp.files.writer import Writer
from microinterp.graph.input_shapes import Shapes
from microinterp.graph.ports import Port
from microinterp.interpreter import EngineName
from microinterp.kernels.kernel import Match
from microinterp.pages.results import Result, Results
from microinterp.schema import Array, InputError
from microinterp.schema.errors import takes_memory
from microinterp.wrapping import behind_front

DRAWINGS = {".png", ".jpg", ".jpeg"}


class OutputChunk(NamedTuple):
    """The outputs for some samples of a source."""

    source: Source
    rows: range
    stored: list[Array]


@takes_memory("running the model")
def run(model: StrPath | bytes, inputs: Sequence[StrPath], **options: Any) -> Results:
    """Run each sample in some files or folders, and keep all results. The options are `Run`'s."""
    running = Run(model, inputs, **options)
    results = list(running)
    if any(result.classes is None for result in results):
        results = [result._replace(classes=None) for result in results]
    return Results(running.engine, running.notes, results)


class Run:
    """Gives the result of each sample in turn, in memory that does not grow with the files.

    State carries over within a file, not between two. Outputs are real values unless `stored` is
    set. `out` is a file to save them in once all are known, or a picture to draw the answer in.
    The engine "auto" is whichever should finish first, compiling included. Free axes take their
    sizes from `shapes`, or else from each file.
    """

    def __init__(
        self,
        model: StrPath | bytes,
        inputs: Sequence[StrPath],
        *,
        front: str | None = None,
        signature: str | None = None,
        shapes: Shapes = None,
        reading: Reading | None = None,
        decoding: Decoding | None = None,
        labels: StrPath | None = None,
        top: int | None = None,
        stored: bool = False,
        out: StrPath | None = None,
        engine: EngineName = "auto",
        match: Match = "litert",
        progress: Callable[[int, int], None] | None = None,
    ) -> None:
        entry = Entry.open(model, signature, shapes)
        entry, reading, self._notes = behind_front(entry, front, reading, decoding)
        self._names, self._stored, self._progress = _distinct_names(entry.outputs), stored, progress
        draws = bool(out and Path(out).suffix.lower() in DRAWINGS)
        self._file = OutputFile(Path(out), self._names) if out and not draws else None
        self._feeds = feeds = Feeds(inputs, as_trained(entry, decoding or Decoding()), reading)
        self._drawings = _drawings(Path(out), feeds.groups) if out and draws else []
        written = [self._file.path] if self._file else self._drawings
        self._writer = Writer([model, labels, *chain.from_iterable(feeds.groups)], written)
        self._first = feeds.open(feeds.groups[0])
        self._expected = self._first.source.length * len(feeds.groups)
        sized = entry.resized([column.shape for column in self._first.columns])
        # A picture's size tells the kinds of grid apart. Steps in time are no classes.
        shown = sized if feeds.groups[0] and _is_picture(feeds.groups[0][0]) else entry
        self._classifier = Classifier(
            entry.file, shown.model, shown.graph, shown.outputs, labels, top, decoding, draws
        )
        head = self._classifier.head
        self._answers = None
        if head and not head.gives_scores:
            self._answers = Answers(self._classifier, head, draws)
        self._runner = Runner(sized, self._expected, engine, match, progress)
        self._shows_values = bool(self._file)
        self.engine = self._runner.interpreter.engine
        self.done = 0
        """The samples that have run."""

    @property
    def notes(self) -> list[str]:
        """How the values so far were read and scaled."""
        notes = [*self._notes, *self._feeds.notes, *self._classifier.notes]
        is_quantized = any(affine(port.info) for port in self._runner.entry.outputs)
        if self._shows_values and is_quantized and not self._stored:
            notes += ["quantised outputs are given as real values; --stored gives their integers"]
        if is_quantized and self._stored and not self._shows_values:
            notes.append("scores are real values; --stored changes only the outputs themselves")
        if drawings := self._drawings:
            last = f" to {drawings[-1]}" if len(drawings) > 1 else ""
            notes.append(f"the answer is drawn in {drawings[0]}{last}")
        return notes

    def __iter__(self) -> Iterator[Result]:
        return chain.from_iterable(map(self._results, self._pieces()))

    def finish(self, most: int) -> list[Result]:
        """Run everything, for the sake of `out`, and give only the first results."""
        results: list[Result] = []
        for source, rows, stored in self._pieces():
            if (room := most - len(results)) > 0:
                results += self._results(
                    OutputChunk(source, rows[:room], [a[:room] for a in stored])
                )
        return results

    def _pieces(self) -> Iterator[OutputChunk]:
        feeds, runner = self._feeds, self._runner
        for opened in chain([self._first], map(feeds.open, feeds.groups[1:])):
            for source, rows, arrays in opened.batches(runner.output_size):
                if self._progress and self._expected > 1:
                    self._progress(self.done, max(self._expected, self.done + 1))
                for stored in runner.run(arrays, len(rows), resets=rows.start == 0):
                    count = len(stored[0]) if stored else len(rows)
                    early = max(source.delay - rows.start, 0)
                    piece = OutputChunk(source, rows[early:count], [a[early:] for a in stored])
                    rows = rows[count:]
                    if piece.rows:
                        self._keep(piece)
                        self.done += len(piece.rows)
                        yield piece
        if self._file:
            self._file.write(self._writer)

    def _keep(self, piece: OutputChunk) -> None:
        source, rows, stored = piece
        if self._file:
            self._file.add(source, rows, stored if self._stored else self._runner.real(stored))
        elif self._drawings:
            self._draw(piece, self._drawings[self.done])

    def _draw(self, piece: OutputChunk, out: Path) -> None:
        from microinterp.files.drawing import draw_answer, save_picture
        from microinterp.files.pixels import output_pixels

        source, head, mask = piece.source, self._classifier.head, None
        sample = [array[0] for array in piece.stored]
        if self._answers and head and head.kind == "picture":
            grid, ports = self._answers.grid(sample, source.region), self._feeds.ports
            pixels, note = output_pixels(grid, head.ports[0], ports[0], self._feeds.reading)
            self._classifier.notes.add(note)
            save_picture(pixels, out, self._writer)
            return
        if self._answers and head and head.kind == "mask":
            mask = self._answers.mask(sample, source.region)
        [classes] = self._classes(piece, self._runner.real(piece.stored)) or [[]]
        draw_answer(source.paths[0], out, classes or [], mask, self._writer)

    def _classes(
        self, piece: OutputChunk, real: Sequence[Array]
    ) -> Sequence[list[Class] | None] | None:
        if not self._answers:
            return self._classifier.classes(real)
        samples = zip(*piece.stored, strict=True)
        return [self._answers.classes(sample, piece.source.region) for sample in samples]

    def _results(self, piece: OutputChunk) -> Iterator[Result]:
        source, rows, stored = piece
        real = self._runner.real(stored)
        classes = self._classes(piece, real)
        self._shows_values |= not classes or classes[0] is None
        outputs = list(zip(self._names, stored if self._stored else real, strict=True))
        for n, name in enumerate(source.names(rows)):
            yield Result(
                name,
                classes[n] if classes else None,
                {key: array[n, ...] for key, array in outputs},
                {key: cells[rows[n]] for key, cells in source.carried.items()},
            )


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURES


def _drawings(out: Path, groups: Sequence[Sequence[Path]]) -> list[Path]:
    """A file for each picture. Several are numbered from 1."""
    if not all(paths and _is_picture(paths[0]) for paths in groups):
        raise InputError(f"{out}: answers are drawn only on pictures; save as .npy, .npz or .csv")
    numbered = [out.with_stem(f"{out.stem}-{n + 1}") for n in range(len(groups))]
    return numbered if len(groups) > 1 else [out]


def _distinct_names(ports: Sequence[Port]) -> list[str]:
    """A signature's or the metadata's name reads better than a converter's."""
    names = [port.names[-1] for port in ports]
    if len(set(names)) == len(names):
        return names
    return [f"{name}_{position}" for position, name in enumerate(names)]

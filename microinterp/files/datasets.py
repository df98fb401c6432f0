"""Labelled samples: a folder with a subfolder for each class, a table, or an .npz."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from microinterp.compiler.hashing import core_count
from microinterp.files.archives import SPLIT
from microinterp.files.feeds import (
    PICTURES,
    SOUNDS,
    TABLES,
    Opened,
    Source,
    blaming,
    check_options,
    natural_order,
    usable_files,
)
from microinterp.files.notes import Notes
from microinterp.files.reading import Reading
from microinterp.files.spools import BLOCK
from microinterp.files.values import affine, real_values
from microinterp.graph.ports import Port, listed
from microinterp.schema import Array, InputError

MOST_FILES_AT_ONCE, MOST_BYTES_A_VALUE = 256, 32
MOST_FAILURES_FIRST = 50
"""Where so many files fail before any is read, the fault is not theirs."""


class Part(NamedTuple):
    """Some samples, ready for each model."""

    origins: list[tuple[Source, range]]
    truth: Array
    arrays: list[list[Array]]
    """For each model, a batch for each input."""

    is_recording: bool = False
    """One sample, whose batch is its windows."""


class Dataset:
    """Reads each sample for each of several models, which have these inputs."""

    def __init__(
        self, path: Path, inputs: Sequence[Sequence[Port]], reading: Reading, count: int
    ) -> None:
        """`count` is the classes, or else the values that a model gives."""
        self._inputs, self._count = inputs, count
        # Numbers may be a quantised model's stored ones, which only that model can tell.
        is_quantized = [any(affine(port.info) for port in ports) for ports in inputs]
        self._lead = is_quantized.index(True) if any(is_quantized) else 0
        self._reading, self._opened, self.notes = reading, None, Notes()
        if self._lead and inputs[0] and not reading.raw_type:
            self._reading = replace(reading, raw_type=inputs[0][0].dtype.name)
        self.unreadable: list[str] = []
        self.done = 0
        """Of `length`, which counts a folder's files, or else samples."""
        is_folder, suffix, lead = path.is_dir(), path.suffix.lower(), inputs[self._lead]
        path.stat()
        if not is_folder and suffix not in (*TABLES, ".npz"):
            raise InputError(
                f"{path}: labelled data is a folder with a subfolder for each class, a table "
                "with a column of labels, or an .npz"
            )
        if not lead or (len(lead) > 1 and suffix != ".npz"):
            raise InputError(f"{path}: give an .npz with an array for each input: {listed(lead)}")
        if is_folder:
            self._files, labels = self._list(path)
            check_options(reading, self._files)
        else:
            check_options(reading, [path])
            self._opened = Opened([path] * len(lead), lead, reading, self.notes.add, count)
            labels = max((np.asarray(c.labels) for c in self._opened.columns), key=len)
        self.truth = labels
        """Each sample's label, as the data spells it until the caller puts numbers here."""
        self.length = len(self.truth)

    def __iter__(self) -> Iterator[Part]:
        if self._opened is None:
            yield from self._from_folder()
        else:
            for part in self._parts(self._opened, self.truth):
                self.done += len(part.truth)
                yield part

    def _list(self, folder: Path) -> tuple[list[Path], Array]:
        files: list[Path] = []
        labels: list[str] = []
        classes = sorted(filter(_is_shown_folder, folder.iterdir()), key=natural_order)
        skipped = sum(not (p.is_dir() or p.name.startswith(".")) for p in folder.iterdir())
        for subfolder in classes:
            found, others = usable_files(self._walk(subfolder))
            files, skipped = files + found, skipped + others
            labels += [subfolder.name] * len(found)
            if not found:
                self.notes.add(f"{subfolder} holds no samples")
        if not classes:
            # Edge Impulse exports each sample as LABEL.ID.json.
            files = [file for file in usable_files(folder.iterdir())[0] if file.match("*.*.json")]
            labels, skipped = [file.name.split(".")[0] for file in files], skipped - len(files)
        if not files:
            raise InputError(f"{folder}: it needs a subfolder of samples for each class")
        if classes and all(SPLIT.fullmatch(subfolder.name) for subfolder in classes):
            raise InputError(f"{folder}: its subfolders are no classes; give one, as {classes[0]}")
        if skipped:
            self.notes.add(f"files of other kinds, or in no subfolder, are skipped ({skipped})")
        if len(classes) > 10 and all(subfolder.name.isdecimal() for subfolder in classes):
            note = "subfolders count as numbers; if training put 10 before 2, pass --labels"
            self.notes.add(note)
        return files, np.array(labels)

    def _walk(self, folder: Path) -> Iterator[Path]:
        def complain(error: OSError) -> None:
            self.unreadable.append(_reason(error))

        for parent, folders, files in os.walk(folder, onerror=complain):
            folders[:] = [name for name in folders if _is_shown_folder(Path(parent, name))]
            yield from (Path(parent, name) for name in files)

    def _from_folder(self) -> Iterator[Part]:
        """Threads read the next files while the model works on these."""
        workers, ports = core_count(), [inputs[0] for inputs in self._inputs]
        size = BLOCK if any(p.is_free for p in ports) else max(p.size or 1 for p in ports)
        step = max(min(4 * BLOCK // size, MOST_FILES_AT_ONCE), 2 * workers)
        numbers = range(len(self._files))
        with ThreadPoolExecutor(workers) as pool:
            coming = pool.map(self._read, numbers[:step])
            for start in numbers[::step]:
                read, coming = list(coming), pool.map(self._read, numbers[start + step :][:step])
                self.done += len(read)
                self.unreadable += [item for item in read if isinstance(item, str)]
                if len(self.unreadable) >= max(self.done, min(MOST_FAILURES_FIRST, self.length)):
                    raise InputError(f"no file could be read; the first is {self.unreadable[0]}")
                for _, alike in groupby((p for p in read if isinstance(p, Part)), _kind):
                    yield _joined(list(alike))
                for parts in (item for item in read if isinstance(item, Iterator)):
                    try:
                        yield from parts
                    except (InputError, OSError) as error:
                        self.unreadable.append(_reason(error))

    def _read(self, number: int) -> Part | Iterator[Part] | str:
        """A file's one sample, or its many, or why it cannot be read."""
        path, truth = self._files[number], self.truth[number : number + 1]
        port = self._inputs[self._lead][0]
        try:
            if path.suffix.lower() in PICTURES | SOUNDS:
                return self._media(path, truth)
            # A file that may hold very many waits for its turn, and is then streamed.
            if path.stat().st_size > MOST_BYTES_A_VALUE * (port.size + 128):
                return self._numbers(path, truth)
            parts = list(self._numbers(path, truth))
        except (InputError, OSError) as error:
            return _reason(error)
        return parts[0] if len(parts) == 1 else iter(parts)

    def _numbers(self, path: Path, truth: Array) -> Iterator[Part]:
        opened = Opened([path], self._inputs[self._lead], self._reading, self.notes.add)
        yield from self._parts(opened, np.broadcast_to(truth, opened.source.length))

    def _media(self, path: Path, truth: Array) -> Part:
        """Each model has its own size and scale of a picture or a recording."""
        arrays = []
        for model, ports in enumerate(self._inputs):
            note = self._note_of_other if model else self.notes.add
            opened = Opened([path], ports, self._reading, note)
            arrays.append([np.concatenate([batch.arrays[0] for batch in opened.batches()])])
        is_recording = any(len(array) > 1 for [array] in arrays)
        return Part([(Source([path], 1, 0, {}), range(1))], truth, arrays, is_recording)

    def _note_of_other(self, note: str, prefix: str) -> None:
        self.notes.add(note, f"the other model: {prefix}")

    def _parts(self, opened: Opened, truth: Array) -> Iterator[Part]:
        lead = self._inputs[self._lead]
        for source, rows, arrays in opened.batches(self._count):
            with blaming(source.paths[0]):
                each = [arrays if p is lead else _passed_on(arrays, lead, p) for p in self._inputs]
            yield Part([(source, rows)], truth[rows.start : rows.stop], each)


def _passed_on(
    arrays: Sequence[Array], ports: Sequence[Port], others: Sequence[Port]
) -> list[Array]:
    """One model's batches as another takes them, with the same real values."""
    if [port.size for port in ports] != [port.size for port in others]:
        raise InputError(f"it cannot serve both {listed(ports)} and {listed(others)}")
    results = []
    for array, port, other in zip(arrays, ports, others, strict=True):
        if (port.dtype, affine(port.info)) != (other.dtype, affine(other.info)):
            real = real_values(array, port.info) if array.dtype == port.dtype else array
            array = real.astype(np.float32 if affine(other.info) else other.dtype, copy=False)
        results.append(array if port.shape == other.shape else array.reshape(-1, *other.shape))
    return results


def _kind(part: Part) -> object:
    """Parts of one kind can be run as one batch."""
    return id(part) if part.is_recording else [(a.shape, a.dtype) for [a] in part.arrays]


def _joined(parts: list[Part]) -> Part:
    models = zip(*(part.arrays for part in parts), strict=True)
    return Part(
        [origin for part in parts for origin in part.origins],
        np.concatenate([part.truth for part in parts]),
        [[np.concatenate([array for [array] in batches])] for batches in models],
        parts[0].is_recording,
    )


def _is_shown_folder(path: Path) -> bool:
    return path.is_dir() and not path.name.startswith(".") and path.name != "__MACOSX"


def _reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)

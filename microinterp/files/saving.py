"""Outputs to .npy, .npz or CSV."""

import csv
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from microinterp.schema import Array, InputError

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_destination(path: Path, output_count: int) -> None:
    """Refuse, before the work is done, a file that could not hold its result."""
    if path.suffix.lower() not in (".npy", ".npz", ".csv"):
        raise InputError(f"{path}: outputs are saved as .npy, .npz or .csv")
    if path.suffix.lower() == ".npy" and output_count != 1:
        raise InputError(f"{path}: the model has {output_count} outputs; save them as .npz or .csv")


def save_outputs(
    path: Path, sources: Sequence[str], outputs: Mapping[str, Sequence[Array]]
) -> None:
    """Write each named output of each inference. Several inferences make a new first axis."""
    check_destination(path, len(outputs))
    stacked = {name: _stacked(name, arrays) for name, arrays in outputs.items()}
    if path.suffix.lower() == ".csv":
        _write_csv(path, sources, stacked)
        return
    arrays = {
        name: array[0, ...] if len(sources) == 1 else array for name, array in stacked.items()
    }
    if path.suffix.lower() == ".npy":
        with path.open("wb") as file:
            np.save(file, next(iter(arrays.values())))
        return
    # np.savez takes names as keywords, so it could not hold an output named "file".
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _stacked(name: str, arrays: Sequence[Array]) -> Array:
    if len({array.shape for array in arrays}) > 1:
        raise InputError(f"output {name!r} changes shape between inputs; save one input at a time")
    return np.stack(arrays)


def _write_csv(path: Path, sources: Sequence[str], outputs: Mapping[str, Array]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        columns = (f"{name}[{n}]" for name, array in outputs.items() for n in range(array[0].size))
        writer.writerow(["input", *map(_as_text, columns)])
        for row, source in enumerate(sources):
            values = (value for array in outputs.values() for value in array[row, ...].flat)
            writer.writerow([_as_text(source), *values])


def _as_text(cell: str) -> str:
    """A cell that a spreadsheet will not run as a formula."""
    return f"'{cell}" if cell.lstrip(" ").startswith(FORMULA_STARTS) else cell

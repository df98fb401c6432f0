"""The output stage on NumPy arrays, where each pass over the sums counts."""

from collections.abc import Callable

import numpy as np

from microinterp.kernels.loops.output_stage import Rescale, Stage
from microinterp.schema import Array, DType, Shape

LONGEST_ROW = 1 << 12


def array_stage(stage: Stage, shape: Shape, sum_type: DType) -> Callable[[Array], Array]:
    """A function from whole rows of an image's sums, which it may overwrite, to its outputs."""
    # NumPy pays for each pass along the last axis, so the tables are repeated along a row.
    pixels, channels = shape[2] if shape[2] * shape[3] <= LONGEST_ROW else 1, shape[3]

    def repeated(table: Array) -> Array:
        return np.tile(table, pixels) if len(table) > 1 else table

    bias = None if stage.bias is None else repeated(stage.bias)
    tables = [repeated(table) for table in stage.tables]

    def plain(sums: Array) -> Array:
        rows = sums.astype(sum_type, copy=False).reshape(-1, pixels * channels)
        if bias is not None:
            rows += bias
        return np.reshape(stage.formula(rows, *tables), sums.shape)

    if not isinstance(stage, Rescale) or stage.rounding == "short" or sum_type != np.int32:
        return plain
    if stage.rounding == "float64":
        scale, wide = _in_floats(*tables), np.dtype(np.float64)
    elif stage.rises and tables[1].max() < 0:
        scale, wide = _in_integers(tables[0], -tables[1], stage.is_rectified), np.dtype(np.int64)
    else:
        return plain
    addend = None if bias is None else bias.astype(wide)
    low, high = (wide.type(end - stage.zero_point) for end in (stage.low, stage.high))
    zero_point = np.array(stage.zero_point).astype(stage.dtype)

    def rescale(sums: Array) -> Array:
        rows = sums.astype(wide).reshape(-1, pixels * channels)
        if addend is not None:
            rows += addend
        scale(rows)
        np.minimum(np.maximum(rows, low, out=rows), high, out=rows)
        # Both conversions wrap, and the true result fits.
        steps = rows.astype(np.int32, copy=False) if wide.kind == "f" else rows
        return np.asarray(steps.astype(stage.dtype) + zero_point).reshape(sums.shape)

    return rescale


def _in_floats(factors: Array) -> Callable[[Array], None]:
    """Leaves values that truncate to the product rounded away from zero."""
    almost_half = np.nextafter(0.5, 0)

    def scale(rows: Array) -> None:
        rows *= factors
        rows += np.copysign(almost_half, rows)

    return scale


def _in_integers(mantissas: Array, shifts: Array, is_rectified: bool) -> Callable[[Array], None]:
    """Both roundings as one sum and shift; a negative product takes one off, for ties away."""
    halves, total = (1 << 30) + (1 << 30 + shifts), 31 + shifts

    def scale(rows: Array) -> None:
        rows *= mantissas
        if not is_rectified:
            rows += rows >> 63 << 31
        rows += halves
        rows >>= total

    return scale

"""How a convolution is cut up for registers and caches."""

from typing import NamedTuple

import numpy as np

from microinterp.kernels.codegen import Operand, Target
from microinterp.kernels.loops.product_form import Form
from microinterp.kernels.loops.weighted import Weighted

IN_FLIGHT = 8
"""The independent sums that keep a core's multipliers busy."""

STAGE_STEPS = 4
"""Roughly what finishing a vector of sums costs, in multiplications."""

NEAR_BYTES = 28 << 10
"""The weights that stay in the nearest cache from one tile to the next."""

BAND_BYTES = 24 << 10, 256 << 10
"""The least and most input and output in one band."""


def parts(total: int, size: int) -> int:
    return -(-total // size)


def balanced(total: int, most: int) -> int:
    """The smallest size that covers `total` in as few parts as `most` does."""
    return parts(total, parts(total, most))


def stepping_back(index: Operand, size: int, total: int) -> Operand:
    """The start of part `index`. The last part overlaps the one before it and ends at `total`."""
    start = index * size
    return np.minimum(start, total - size) if total % size else start


class Tiling(NamedTuple):
    """A tile is `rows` by `columns` pixels by `vectors` of channels, all held in registers.

    With few channels, `fold` neighbouring pixels count as one that has all their channels and a
    wider window. Tiles and bands at the far edges step back to overlap their neighbours, so there
    is one size of each.
    """

    fold: int
    rows: int
    columns: int
    vectors: int
    band: int
    cycles: float
    shares_channels: bool
    """Threads divide the channels, and not the bands."""

    @classmethod
    def of(cls, loop: Weighted, form: Form, target: Target, most_rows: int = 16) -> "Tiling":
        batches, height, width, channels = loop.y.shape
        fold = min(_folds(loop, target), key=lambda fold: _pixel_cost(loop, form, target, fold))
        across, needed = width / fold, parts(channels * fold, target.lanes)
        # A temporary for the input, and another where multiplying and adding are two steps.
        spare = 1 if loop.is_float or form.group == 4 else 2
        registers = (
            (target.vector_registers - spare - 2 * target.avx512) * 4 // loop.sum_type.itemsize
        )
        options = []
        vector_bytes = _steps(loop, form, fold) * target.vector_bytes
        for vectors in [needed] if fold > 1 else range(1, min(needed, IN_FLIGHT) + 1):
            pixels = max(registers // vectors - 1, 1)
            for columns in range(1, min(pixels, width // fold) + 1):
                rows = balanced(height, min(pixels // columns, most_rows))
                whole, rest = divmod(needed, vectors)
                is_far = vectors * vector_bytes > NEAR_BYTES
                step = whole * _step_cost(rows * columns, vectors, is_far)
                step += _step_cost(rows * columns, rest, is_far) if rest else 0
                tiles = parts(height, rows) * -(-across // columns)
                options.append((tiles * step, rows, columns, vectors))
        cost, rows, columns, vectors = min(options)
        cycles = batches * cost * (_steps(loop, form, fold) + STAGE_STEPS) / 2
        weight_bytes = loop.weights.size // loop.weights.shape[0] * form.weight_type.itemsize
        x_row = loop.columns.extent() * loop.x.shape[3] * loop.rows.stride * form.x_type.itemsize
        row_bytes = max(x_row + width * channels * loop.y.dtype.itemsize, 1)
        # Each band reads all the weights, and its neighbours' rows again.
        band_bytes = min(max(weight_bytes, BAND_BYTES[0]), BAND_BYTES[1])
        bands = parts(height, max(band_bytes // row_bytes, 3 * (loop.rows.reach - 1), rows))
        is_heavy = weight_bytes > 2 * height * row_bytes or height < target.threads * rows
        shares_channels = batches == 1 and is_heavy and needed >= target.threads * vectors
        if batches < target.threads and not shares_channels:
            bands = parts(bands, target.threads) * target.threads
        band = min(parts(parts(height, bands), rows) * rows, height)
        return cls(
            fold, rows, columns, vectors, band, cycles, shares_channels and target.threads > 1
        )


def _step_cost(pixels: int, vectors: int, is_far: bool) -> float:
    """One step along the window: its multiplications or its loads, and a little for each load."""
    loads = pixels + vectors * (3 if is_far else 1)
    return (
        max(pixels * vectors, loads)
        + 0.2 * loads
        + 0.5
        + 0.1 * max(IN_FLIGHT - pixels * vectors, 0)
    )


def _folds(loop: Weighted, target: Target) -> range:
    width, channels = loop.y.shape[2:]
    if not loop.has_fixed_weights or loop.columns.dilation > 1:
        return range(1, 2)
    return range(1, max(min(4 * target.lanes // channels, width), 1) + 1)


def _steps(loop: Weighted, form: Form, fold: int) -> int:
    taps = loop.columns.taps + (fold - 1) * loop.columns.stride
    return loop.rows.taps * parts(taps * loop.x.shape[3], form.group)


def _pixel_cost(loop: Weighted, form: Form, target: Target, fold: int) -> float:
    width, channels = loop.y.shape[2:]
    vectors = parts(channels * fold, target.lanes) * parts(width, fold)
    return vectors * (_steps(loop, form, fold) + STAGE_STEPS) * (1 + 0.01 * fold)

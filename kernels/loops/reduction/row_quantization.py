"""Quantises each row of floats to int8 by its own range, as dynamic-range operators do."""

import math
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from microinterp.kernels.codegen import Function, Operand, Pointer, Value
from microinterp.kernels.loops.edges import provided
from microinterp.kernels.loops.loop import Loop
from microinterp.kernels.loops.nest import Tiles, grid, offset
from microinterp.kernels.loops.numpy.blocks import MOST_TEMPORARY, cut
from microinterp.kernels.loops.reduction.reducer import Reducer
from microinterp.kernels.loops.view import View, collapse, dense_strides
from microinterp.kernels.numerics.rounding import clamp, round_away
from microinterp.memory import Tensor
from microinterp.memory.sizes import floor_power

WHOLE = 3 << 22
"""Added to a small float32, this rounds it and leaves the integer in the low bits."""

MARGIN = 2.0**-10
"""The part of a step that a range leaves free at each end, so that no value needs clamping."""

ENDS = np.uint32(1 << 31), np.int32(0)
"""The bits of zero at both ends of a range. A float's bits are greatest when unsigned if it is the
most negative, and when signed if it is the most positive. A NaN wins one or the other."""

CACHED_VALUES = 1 << 13
"""The floats that stay in the nearest cache from the first pass over them to the second."""


class QuantizeRows(Loop):
    """From x, dense int8 rows, and each row's float32 scale and int32 zero point.

    Each index of x's first `row_axes` is a row. Rows may overlap, as a convolution's windows do.
    """

    is_recordable = True

    def __init__(self, x: View, row_axes: int) -> None:
        column = (*x.shape[:row_axes], *[1] * (len(x.shape) - row_axes))
        outputs = Tensor(np.int8, x.shape), Tensor(np.float32, column), Tensor(np.int32, column)
        super().__init__([x], outputs)
        self.row_axes = row_axes
        self.shift = 0
        """What the bytes hold beyond their values, where they are stored unsigned."""

    def parameters(self, low: Operand, high: Operand) -> tuple[Operand, Operand, Operand]:
        """(scale, its inverse, zero point as a float) for a range that includes zero."""
        # Neither the width of the range nor the inverse may overflow.
        step = np.float32(1 / (255 - 2 * MARGIN))
        scale = high * step - low * step + np.finfo(np.float32).tiny
        inverse = 1 / scale
        return scale, inverse, np.rint(MARGIN - 128 - low * inverse)

    def quantized(self, x: Operand, inverse: Operand, zero: Operand) -> Operand:
        # A fused multiply-add would round near-ties differently from one target to the next.
        bits = (x * inverse + (zero + np.float32(WHOLE + self.shift))).view(np.int32)
        dtype = self.outputs[0].dtype
        if not isinstance(x, Value) or x.lanes <= (lanes := x.code.target.lanes):
            return bits.astype(dtype)
        return x.code.isa.low_bytes(
            [bits[at : at + lanes] for at in range(0, x.lanes, lanes)], dtype
        )

    def run(self, *arrays: Any) -> None:
        shape = self.inputs[0].shape
        axes, depth = tuple(range(self.row_axes, len(shape))), math.prod(shape[self.row_axes :])
        for index in cut(shape[: self.row_axes], MOST_TEMPORARY // max(depth, 1)):
            x, stored, scales, zero_points = (array[index] for array in arrays)
            ends = (f.reduce(x, axes, keepdims=True, initial=0) for f in (np.minimum, np.maximum))
            scales[...], inverse, zero = self.parameters(*ends)
            stored[...], zero_points[...] = self.quantized(x, inverse, zero), zero

    def emit(self, code: Function) -> None:
        x, stored, scales, zero_points = map(code.pointer, self.views)
        view, split, lanes = self.inputs[0], self.row_axes, code.target.lanes
        (rows,) = collapse(view.axes(0, split))
        (runs,) = collapse(view.axes(split))
        # Finding a scale is one long chain of steps, so several rows go through it together.
        fitting = CACHED_VALUES // max(runs.size, 1)
        teams = Tiles(rows.size, floor_power(max(min(lanes, fitting, rows.size), 1)))
        inverses, zeros = (code.local(np.float32, teams.size) for _ in range(2))
        for first in map(teams.start, code.share(teams.number, view.size * 4 / lanes)):
            team = ((n, x + _start_of(first + n, rows)) for n in code.range(teams.size))
            scale, inverse, zero = self.parameters(*ranges_of(code, team, runs, teams.size))
            scales.store(first, scale)
            zero_points.store(first, zero)
            inverses.store(0, inverse)
            zeros.store(0, zero)
            for member in code.range(teams.size):
                source = x + _start_of(first + member, rows)
                target = stored + (first + member) * runs.size
                inverse, zero = inverses[member], zeros[member]
                for block, start, count in _blocks(source, runs, 4 * lanes):
                    step = count if count == 4 * lanes > 4 else lanes
                    for at in range(0, count, step):
                        size = min(step, count - at)
                        values = self.quantized(block.load(at, step, size), inverse, zero)
                        target.store(start + at, values, size)


class ReferenceQuantizeRows(QuantizeRows):
    """As LiteRT's reference kernels do it, which is about zero unless the file says otherwise."""

    def __init__(self, x: View, row_axes: int, asymmetric: bool) -> None:
        super().__init__(x, row_axes)
        self.asymmetric = asymmetric

    def parameters(self, low: Operand, high: Operand) -> tuple[Operand, Operand, Operand]:
        is_flat = low == high
        if not self.asymmetric:
            reach = np.where(is_flat, np.float32(127), np.maximum(-low, high))
            return reach / 127, 127 / reach, low * 0
        low, high = low.astype(np.float64), high.astype(np.float64)
        scale = np.where(is_flat, 1.0, (high - low) / 255)
        from_low = 128 + np.abs(low / scale) < 127 + np.abs(high / scale)
        zero = round_away(
            clamp(np.where(from_low, -128 - low / scale, 127 - high / scale), -128, 127)
        )
        scale = scale.astype(np.float32)
        return scale, 1 / scale, np.where(is_flat, 0.0, zero).astype(np.float32)

    def quantized(self, x: Operand, inverse: Operand, zero: Operand) -> Operand:
        steps = x * inverse + zero if self.asymmetric else x * inverse
        return round_away(clamp(steps, -127 - self.asymmetric, 127)).astype(np.int32)


def _start_of(row: Operand, rows: View) -> Operand:
    """Where a row starts, given its number."""
    start = 0
    for extent, stride in zip(rows.shape[:0:-1], rows.strides[:0:-1], strict=True):
        start, row = start + row % extent * stride, row // extent
    return start + row * rows.strides[0] if rows.shape else 0


def ranges_of(
    code: Function, rows: Iterable[tuple[Operand, Pointer]], row: View, count: int
) -> list[Value]:
    """The lowest and highest value of so many rows, which come with their numbers, a lane each."""
    # The stack is not aligned for vectors.
    lanes, reserve = code.target.lanes, code.local if code.target.is_ram_scarce else code.scratch
    ends = [reserve(end.dtype, count * lanes) for end in ENDS]
    lowest = code.variable(ENDS[0], None, lanes)
    for number, source in rows:
        for end, bits in zip(ends, extremes := _extremes(source, row), strict=True):
            end.store(number * lanes, bits)
        lowest.value = np.maximum(lowest.value, extremes[0])
    # After a rectifier no value is negative, which saves half of the folding.
    lows = code.variable(ENDS[0].view(np.float32), None, count)
    for _ in provided(code, count == 1 or ~code.isa.all_lanes(lowest.value == ENDS[0])):
        lows.value = _greatest(ends[0], count)
    return [lows.value, _greatest(ends[1], count)]


def _extremes(source: Pointer, row: View) -> list[Value]:
    """In each lane, the bits of a row's most negative float and of its most positive."""
    code, lanes = source.code, source.code.target.lanes
    ends = [code.variable(end, None, lanes) for end in ENDS]
    for block, _, count in _blocks(source, row, 4 * lanes):
        parts = [block.load(at, lanes, min(lanes, count - at)) for at in range(0, count, lanes)]
        for end in ends:
            end.value = reduce(np.maximum, (p.view(end.value.dtype) for p in parts), end.value)
    return [end.value for end in ends]


def _greatest(vectors: Pointer, count: int) -> Operand:
    """The greatest lane of each of so many vectors, as a float."""
    lanes = vectors.code.target.lanes
    parts = [vectors.load(number * lanes, lanes) for number in range(count)]
    return Reducer.extreme(vectors.dtype).fold_each(parts).view(np.float32)


def _blocks(source: Pointer, row: View, size: int) -> Iterator[tuple[Pointer, Operand, int]]:
    """Up to `size` neighbours at a time: (their address, their place in the row, their count)."""
    *outer, run = row.shape if row.strides[-1:] == (1,) else (*row.shape, 1)
    for place in grid(source.code, outer):
        first, number = source + offset(place, row.strides), offset(place, dense_strides(outer))
        for start, count in source.code.blocks(run, size):
            yield first + start, number * run + start, count

"""The inner loop of a convolution on a vector unit: one tile of sums, held in registers.

A lane is an output channel. Each step broadcasts one group of a pixel's inputs to all lanes.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from microinterp.kernels.codegen import (
    Derived,
    Function,
    Operand,
    Pointer,
    Target,
    Value,
    Variable,
    fma,
)
from microinterp.kernels.loops.conv.base import WindowedProduct
from microinterp.kernels.loops.conv.requantize.simd import Finisher
from microinterp.kernels.loops.conv.simd.formats import OperandFormat
from microinterp.kernels.loops.conv.simd.gemm.lookahead import Lookahead
from microinterp.kernels.loops.conv.simd.gemm.packing import FILLING_BITS, Walk, by_step, in_panels
from microinterp.kernels.loops.conv.simd.gemm.tiling import IN_FLIGHT, GemmTiling
from microinterp.kernels.loops.conv.simd.store import LaneRun, Sums
from microinterp.kernels.loops.nest import Tiles
from microinterp.kernels.loops.numpy.blocks import MOST_TEMPORARY
from microinterp.memory.sizes import aligned, ceil_div, floor_power
from microinterp.schema import Array

UNROLLED_PRODUCTS = 64
"""The multiplications that an inner loop's body is unrolled to, at most."""

NARROW_STEPS = 128
"""So many pairs of products, each of an int16 and a byte, sum within int32."""


class TileProduct:
    """Multiplies tiles of an image, whose rows lie `row_stride` apart, by panels of weights.

    A tile's vectors are listed pixel by pixel.
    """

    def __init__(
        self,
        code: Function,
        loop: WindowedProduct,
        form: OperandFormat,
        tiling: GemmTiling,
        row_stride: int,
    ) -> None:
        self.code, self.loop, self.form, self.tiling = code, loop, form, tiling
        self.lanes, self.walk = code.target.lanes, Walk.of(loop, form, tiling)
        self.pixels = list(itertools.product(range(tiling.rows), range(tiling.columns)))
        self.channels = loop.y.shape[3] * tiling.fold
        self.order = np.arange(aligned(self.channels, self.lanes)) % loop.y.shape[3]
        self._row_stride, self._vector_elements = row_stride, self.lanes * form.group
        self._width = tiling.columns * tiling.fold
        self._across = ceil_div(loop.y.shape[2], self._width)
        self.per_band = ceil_div(tiling.band, tiling.rows) * self._across
        self.lookahead: Lookahead | None = None

    @staticmethod
    def wide_format(loop: WindowedProduct, target: Target) -> OperandFormat | None:
        """Sums that need 64 bits still take pairs of products, and are gathered in 32."""
        form = OperandFormat.of(loop, target)
        fits = form.x_type == form.weight_type == np.int16
        return form._replace(group=2) if fits and loop.sum_type == np.int64 else None

    def packed(self, weights: Array) -> Array:
        """Weights of the loop's shape, less their first axis, as panels."""
        tiling, length = self.tiling, self.walk.steps * self.form.group
        filled = ceil_div(len(weights) * tiling.fold, self.lanes) * self.lanes
        panels = np.empty(filled * length, weights.dtype)
        # Packing may make several copies, so it takes a few panels at a time.
        width = self.lanes * tiling.vectors
        count = max(MOST_TEMPORARY // max(width * length, 1), 1) * width
        for first in range(0, len(weights), count):
            steps = by_step(weights[first : first + count], self.loop, self.form, tiling, self.walk)
            in_panels(steps, self.lanes, tiling.vectors, panels[first * length :])
        return panels

    def panel(self, packed: Pointer, channel: Operand, count: int) -> tuple[Pointer, int]:
        """Where a block of channels has its weights, and how many belong to one step."""
        pitch = aligned(count, self.lanes) * self.form.group
        return packed + channel * (self.walk.steps * self.form.group), pitch

    def tiles(self, image: Pointer) -> Iterator[tuple[Operand, Operand, Operand, Pointer]]:
        """Each tile of a band: its number, row, column, and its first window's corner."""
        loop, tiling = self.loop, self.tiling
        for i in self.code.range(self.per_band // self._across):
            row = Tiles(tiling.band, tiling.rows).start(i)
            line = image + row * (loop.rows.stride * self._row_stride)
            for j in self.code.range(self._across):
                column = Tiles(loop.y.shape[2], self._width).start(j)
                corner = line + column * (loop.columns.stride * loop.x.shape[3])
                yield i * self._across + j, row, column, corner

    def starting(
        self, finisher: Finisher, sums: Array | Derived
    ) -> Callable[[Operand, int], list[Value]]:
        """Gives a tile of each channel's first sums, from its first channel and their count."""
        column = finisher.starting(sums)
        return lambda channel, count: [
            column(channel + first) for _ in self.pixels for first in range(0, count, self.lanes)
        ]

    def placed(
        self, total: Value, row: int, column: int, channel: Operand, first: int, count: int
    ) -> Sums:
        """Say where a vector belongs: it starts `first` into a block of `count` from `channel`."""
        fold, channels, end = self.tiling.fold, self.loop.y.shape[3], min(first + self.lanes, count)
        pieces, at = [], first
        while at < end:
            pixel, own = divmod(at, channels)
            size = min(channels - own, end - at)
            pieces.append(LaneRun(at - first, size, row, column * fold + pixel, own))
            at += size
        return Sums(total, channel + first, pieces)

    def placed_tile(self, totals: Sequence[Value], channel: Operand, count: int) -> list[Sums]:
        """The same for all that `accumulate` gives."""
        slots = itertools.product(self.pixels, range(0, count, self.lanes))
        return [
            self.placed(total, *pixel, channel, first, count)
            for total, (pixel, first) in zip(totals, slots, strict=True)
        ]

    def accumulate(
        self, corner: Pointer, panel: Pointer, pitch: int, starts: Sequence[Value]
    ) -> list[Value]:
        """The sums of one tile, added to `starts`."""
        is_wide = starts[0].dtype == np.int64 and self.form.group > 1
        if not (is_wide and self.loop.weights.dtype == np.int16):
            return self._summed(corner, panel, pitch, starts, lambda weights: weights)
        # One pair of int16 products may fill 32 bits, so the weights go a byte at a time.
        zeros = [self.code.value(0, np.int64, self.lanes)] * len(starts)
        highs = self._summed(corner, panel, pitch, zeros, lambda weights: weights >> 8)
        starts = [start + (high << 8) for start, high in zip(starts, highs, strict=True)]
        return self._summed(corner, panel, pitch, starts, lambda weights: weights & 255)

    def _summed(
        self,
        corner: Pointer,
        panel: Pointer,
        pitch: int,
        starts: Sequence[Value],
        part: Callable[[Value], Value],
    ) -> list[Value]:
        code, loop, form = self.code, self.loop, self.form
        vectors, width = len(starts) // len(self.pixels), self._vector_elements
        across = self.tiling.fold * loop.columns.stride * loop.x.shape[3]
        down = loop.rows.stride * self._row_stride
        outer, inner = self._axes(len(starts))
        operands = corner.ref, corner.dtype, panel.ref, panel.dtype, [x.ref for x in starts]
        if code.skips((type(self), form, self.tiling, operands, pitch, across, down, outer, inner)):
            return list(starts)
        is_wide = starts[0].dtype == np.int64 and form.group > 1
        if is_wide:
            totals = code.local(np.int64, len(starts) * self.lanes)
            for number, start in enumerate(starts):
                totals.store(number * self.lanes, start)
            starts = [code.value(0, np.int32, self.lanes)] * len(starts)
        # A small tile keeps several sums for each output, so that no step waits for the last.
        spares = min(IN_FLIGHT // len(starts), len(inner)) - 1
        sums = [
            [
                code.variable(start),
                *(code.variable(0, start.dtype, self.lanes) for _ in range(spares)),
            ]
            for start in starts
        ]
        work = [
            (offset + row * down + column * across, member, pixel)
            for member, offset in enumerate(inner)
            for pixel, (row, column) in enumerate(self.pixels)
        ]
        for x, step in self._steps(corner, 0, outer):
            if self.lookahead:
                self.lookahead.advance(len(work) * vectors)
            weights, loaded, inputs = panel + step * (len(inner) * pitch), {}, {}
            for offset, member, pixel in sorted(work) if self.walk.taps_inside else work:
                if offset not in inputs or not self.walk.taps_inside:
                    inputs[offset] = self._broadcast(x + offset)
                for vector in range(vectors):
                    if (at := member * pitch + vector * width) not in loaded:
                        loaded[at] = part(weights.load_here(at, width).astype(form.weight_type))
                    ways = sums[pixel * vectors + vector]
                    total = ways[member % len(ways)]
                    total.value = self._added(total.value, inputs[offset], loaded[at])
            if is_wide:
                with code.when((step + 1) % floor_power(NARROW_STEPS // len(inner)) == 0):
                    self._empty_into(totals, sums)
        if is_wide:
            self._empty_into(totals, sums)
            return [totals.load(number * self.lanes, self.lanes) for number in range(len(sums))]
        return [_total(ways) for ways in sums]

    def _empty_into(self, totals: Pointer, sums: Sequence[Sequence[Variable]]) -> None:
        for number, ways in enumerate(sums):
            at = number * self.lanes
            totals.store(at, totals.load_here(at, self.lanes) + _total(ways))
            for way in ways:
                way.value = 0

    def _added(self, total: Value, x: Value, weights: Value) -> Operand:
        if not (self.loop.is_float and self.tiling.fold > 1):
            return self.code.isa.dot(total, x, weights)
        # Lanes skip what only a neighbouring pixel's window holds, since 0 times a NaN is not 0.
        is_own = weights.view(np.uint32) > FILLING_BITS
        if self.code.target.has_masks:
            return np.where(is_own, fma(x, weights, total), total)
        return fma(np.where(is_own, x, np.float32(0)), weights, total)

    def _axes(self, products: int) -> tuple[list[tuple[int, int]], list[int]]:
        """The window's run-time loops as (count, stride), and the offsets unrolled within them."""
        loop, walk = self.loop, self.walk
        rows = walk.rows, loop.rows.dilation * self._row_stride
        segments = walk.segments, loop.columns.dilation * loop.x.shape[3]
        groups = walk.groups, self.form.group
        if walk.taps_inside:
            return [rows, groups], [tap * segments[1] for tap in range(walk.segments)]
        outer, inner = [rows, segments, groups], [0]
        while outer:
            count, stride = outer.pop()
            room = max(min(UNROLLED_PRODUCTS // products, 16) // len(inner), 1)
            unroll = max((n for n in range(1, room + 1) if count % n == 0), default=1)
            inner = [i * stride + offset for i in range(unroll) for offset in inner]
            if unroll != count:
                return [*outer, (count // unroll, stride * unroll)], inner
        return outer, inner

    def _steps(
        self, x: Pointer, step: Operand, axes: Sequence[tuple[int, int]]
    ) -> Iterator[tuple[Pointer, Operand]]:
        if not axes:
            yield x, step
            return
        count, stride = axes[0]
        for index in self.code.range(count):
            yield from self._steps(x + index * stride, step * count + index, axes[1:])

    def _broadcast(self, x: Pointer) -> Value:
        if self.form.group == 1:
            return x.load_here(0).splat(self.lanes)
        return x.view(np.int32).load_here(0).splat(self.lanes).view(x.dtype)


def _total(ways: Sequence[Variable]) -> Operand:
    return sum((way.value for way in ways[1:]), ways[0].value)

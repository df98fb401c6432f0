"""Exact 3x3 convolutions of bytes in a quarter of the multiplications: Winograd's F(4x4, 3x3).

A patch of 6x6 inputs is mixed into 36 points, each is multiplied by its own mix of the taps, and
the products are mixed into 4x4 sums. Both mixes of bytes fit int16. The taps' are scaled by 24
along each axis to make them whole, so each sum comes out times 576, modulo 2^32. That is 9 times
64, and 9 has an inverse, so any sum of 26 bits is recovered exactly, whatever overflowed before.
The bias joins after that, and so may have any size.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from microinterp.kernels.codegen import Function, Operand, Pointer, Target
from microinterp.kernels.loops.conv.base import WindowedProduct
from microinterp.kernels.loops.conv.schedule import Schedule
from microinterp.kernels.loops.conv.simd.formats import OperandFormat
from microinterp.kernels.loops.conv.simd.gemm.instruction_sets import matrix_format
from microinterp.kernels.loops.conv.simd.gemm.lookahead import Lookahead
from microinterp.kernels.loops.conv.simd.gemm.microkernel import TileProduct
from microinterp.kernels.loops.conv.simd.gemm.mixing import mixed
from microinterp.kernels.loops.conv.simd.gemm.tiling import FAR_BYTES, GemmTiling, balanced
from microinterp.kernels.loops.conv.simd.store import LaneRun, Sums, TileStore
from microinterp.kernels.loops.nest import Tiles, offset
from microinterp.kernels.loops.window import WindowAxis
from microinterp.memory.sizes import aligned, ceil_div, ceil_power, floor_power

OUTPUTS, REACH = 4, 6
POINTS = REACH * REACH

GAIN, NINTH, GAIN_BITS = 576, pow(9, -1, 1 << 32), 6

LARGEST_WEIGHT = 32767 // 12**2

GROUP_BYTES = 768 << 10
"""The points and products of the patches that go through the weights together."""

CACHED_WEIGHT_BYTES = 1 << 20
"""A network whose layers have more mixed weights than this would fetch them from main memory."""

FETCH_RATE = 6
"""The bytes that come from there in a cycle, while the products go on."""

WRITTEN_VECTORS = 24
"""The most sums that one pass of a loop finishes."""

INPUT_CYCLES, OUTPUT_CYCLES, PATCH_CYCLES = 70, 30, 40
"""To mix a vector of a patch's inputs, to finish one of its sums, and to find the patch."""


def mix_inputs(d: Sequence[Operand]) -> list[Operand]:
    even, odd = d[4] - d[2], d[3] - d[1]
    a, b = d[4] - (d[2] << 2), d[3] - (d[1] << 2)
    first, last = (d[0] - d[2] << 2) + even, d[5] - d[3] - (odd << 2)
    return [first, a + b, a - b, even + (odd << 1), even - (odd << 1), last]


def mix_taps(g: Sequence[Operand]) -> list[Operand]:
    """The last is a quarter of its due, so that it fits; `mix_products` makes that up."""
    ends, far = g[0] + g[2], g[0] + 4 * g[2]
    near = [-4 * (ends + g[1]), -4 * (ends - g[1])]
    return [6 * g[0], *near, far + 2 * g[1], far - 2 * g[1], 6 * g[2]]


def mix_products(m: Sequence[Operand]) -> list[Operand]:
    even, odd, far_even, far_odd = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4] << 1
    last = odd + (far_odd + m[5] << 2)
    return [m[0] + even + far_even, odd + far_odd, even + (far_even << 2), last]


def _patches_along(slide: WindowAxis) -> int:
    """Under dilation a patch's pixels lie apart, and so many patches interlock."""
    return ceil_div(slide.outputs, OUTPUTS * slide.dilation) * slide.dilation


def _first_output(slide: WindowAxis, patch: Operand) -> Operand:
    band, phase = (
        part.view(np.int64) for part in (patch // slide.dilation, patch % slide.dilation)
    )
    return Tiles(slide.outputs, OUTPUTS * slide.dilation).start(band) + phase


class PatchPlan(NamedTuple):
    """The product at one point, in which each patch is a row, and how it is tiled."""

    one_point: WindowedProduct
    form: OperandFormat
    tiling: GemmTiling
    cycles: float

    @classmethod
    def of(cls, loop: WindowedProduct, target: Target) -> "PatchPlan":
        batches, _, _, channels = loop.y.shape
        depth, short = loop.x.shape[3], np.dtype(np.int16)
        patches = batches * _patches_along(loop.rows) * _patches_along(loop.columns)
        one_point = loop.replace(
            inputs=(loop.x, loop.weights.narrow(2, 0, 1).narrow(3, 0, 1)),
            outputs=(loop.y._replace(shape=(1, patches, 1, channels)),),
            rows=WindowAxis.identity(patches),
            columns=WindowAxis.identity(1),
        )
        form = OperandFormat(2, short, 0, short, -loop.weight_zero)
        tiling = GemmTiling.of(one_point, form, target, passes=2, may_fold=False)
        tiles = ceil_div(patches, tiling.rows)
        tile_bytes = tiling.rows * POINTS * (2 * depth + tiling.vectors * target.vector_bytes)
        groups = aligned(ceil_div(tiles, max(GROUP_BYTES // tile_bytes, 2)), target.threads)
        band = balanced(tiles, ceil_div(tiles, groups)) * tiling.rows

        mixing = INPUT_CYCLES * ceil_div(depth, 2 * target.lanes) + PATCH_CYCLES
        mixing += OUTPUT_CYCLES * ceil_div(channels, target.lanes)
        weight_bytes = 2 * POINTS * depth * aligned(channels, target.lanes)
        products = POINTS * tiling.cycles + weight_bytes / max(target.vector_bytes, 32)
        if weight_bytes > CACHED_WEIGHT_BYTES:
            # Each thread reads them all. Waiting counts double, for the memory that it wastes too.
            products += 2 * max(weight_bytes * target.threads / FETCH_RATE - products, 0)
        cycles = products + patches * mixing
        return cls(one_point, form, tiling._replace(band=band), cycles)


class IntegerWinogradProduct(Schedule):
    """Writes one convolution into a function. Patches at the far edges overlap their neighbours."""

    needs_room = True

    @staticmethod
    def suits(loop: WindowedProduct, target: Target) -> bool:
        has_bytes = loop.x.dtype.itemsize == loop.weights.dtype.itemsize == 1
        if not (has_bytes and target.has_pair_lanes and loop.has_fixed_weights) or any(
            (slide.taps, slide.stride) != (3, 1) or slide.outputs < OUTPUTS * slide.dilation
            for slide in (loop.rows, loop.columns)
        ):
            return False
        direct = GemmTiling.of(loop, matrix_format(loop, target), target)
        weights, zero = loop.weights.array(), loop.weight_zero
        return (
            PatchPlan.of(loop, target).cycles < direct.cycles
            and loop.sum_type == np.int32
            and np.abs(loop.product_range).max() < 1 << 31 - GAIN_BITS
            and max(int(weights.max()) - zero, zero - int(weights.min())) <= LARGEST_WEIGHT
        )

    def __init__(self, code: Function, loop: WindowedProduct) -> None:
        self.code, self.loop, self.lanes = code, loop, code.target.lanes
        one_point, form, self.tiling, self.cycles = PatchPlan.of(loop, code.target)
        self.patches, self.depth = one_point.y.shape[1], aligned(loop.x.shape[3], form.group)
        self.tile = tile = TileProduct(code, one_point, form, self.tiling, self.depth)
        self.is_one_block = tile.channels <= self.tiling.vectors * self.lanes
        """Then a patch's sums lie end to end, so that odd channel counts waste no lanes."""
        order = np.arange(WRITTEN_VECTORS * self.lanes) % tile.channels
        self.results = TileStore(code, loop, order if self.is_one_block else tile.order)
        finisher, bias = self.results.finisher, loop.bias.astype(np.int32)
        self.start = finisher.column((form.starting_sums(loop) - bias) * np.int32(GAIN))
        self.bias = finisher.starting(bias)
        filters = form.shifted(loop.weights.array()[0])
        taps = [[filters[:, [row], tap : tap + 1] for tap in range(3)] for row in range(3)]
        self.panels = np.stack([tile.packed(g) for g in mixed(mix_taps, mix_taps, taps)])
        self.padding = np.full(self.depth, loop.x_zero, loop.x.dtype)

        # An odd number of vectors keeps the points out of each other's cache sets.
        band, vectors, shorts = self.tiling.band, self.tiling.vectors, 2 * self.lanes
        self.line = (ceil_div(band * self.depth, shorts) + 1 | 1) * shorts
        self.product_line = (band * vectors | 1) * self.lanes
        self.points = code.scratch(np.int16, POINTS * self.line)
        self.products = code.scratch(np.int32, POINTS * self.product_line)
        self.sums = code.scratch(np.int32, (OUTPUTS**2 * vectors + 1) * self.lanes)
        self.addresses = code.scratch(code.target.index_type, REACH * ceil_power(REACH))

    def emit(self) -> None:
        code, band = self.code, self.tiling.band
        self.tile.lookahead = Lookahead.past(
            code.constant(self.panels), self.panels.size, self.patches
        )
        for group in code.share(ceil_div(self.patches, band), self.cycles):
            first = group * band
            count = np.minimum(self.patches - first, band)
            for patch in code.range(count):
                self._mix_patch(self._corner(first + patch), self.points + patch * self.depth)
            for channel, size in code.blocks(self.tile.channels, self.tiling.vectors * self.lanes):
                self._multiply(count, channel, size)
                for patch in code.range(count):
                    self._mix_sums(patch, channel, size)
                    self._write(self._corner(first + patch), channel, size)

    def _corner(self, patch: Operand) -> tuple[Operand, Operand, Operand]:
        """The batch, row and column of a patch's first output."""
        rows, columns = self.loop.rows, self.loop.columns
        down, across = _patches_along(rows), _patches_along(columns)
        patch = self.code.value(patch, np.uint64)
        line = patch // across
        batch = (line // down).view(np.int64)
        return batch, _first_output(rows, line % down), _first_output(columns, patch % across)

    def _find_pixels(self, corner: Sequence[Operand]) -> None:
        """Note where each input pixel of a patch is, or else a pixel of padding."""
        code, loop, x, width = self.code, self.loop, self.loop.x, ceil_power(REACH)
        batch, top, left = corner[0], corner[1] - loop.rows.before, corner[2] - loop.columns.before
        start = code.pointer(x) + offset((batch, top, left), x.strides)
        steps = np.arange(width) * loop.columns.dilation
        is_inside = (left + code.value(steps)).view(np.uint64) < loop.columns.size
        padding = code.constant(self.padding).as_word()
        across = start.as_word() + code.value(steps * x.strides[2])
        for row in range(REACH):
            down = row * loop.rows.dilation
            is_real = is_inside & ((top + down).view(np.uint64) < loop.rows.size)
            places = np.where(is_real, across + down * x.strides[1], padding)
            self.addresses.store(row * width, places)

    def _pixel(self, row: int, column: int) -> Pointer:
        address = self.addresses.load_here(row * ceil_power(REACH) + column)
        return Pointer.at(address, self.loop.x.dtype)

    def _mix_patch(self, corner: Sequence[Operand], target: Pointer) -> None:
        """Its last vector may run on into the next patch's place, or meet weights of zero."""
        self._find_pixels(corner)
        for start, count in self.code.blocks(self.loop.x.shape[3], 2 * self.lanes):
            lanes = max(ceil_power(count), 8)
            columns = []
            # Each step is written beside its loads or stores, or LLVM spills far more.
            for column in range(REACH):
                pixels = (self._pixel(row, column) for row in range(REACH))
                inputs = [pixel.load(start, lanes, count).astype(np.int16) for pixel in pixels]
                columns.append(mix_inputs(inputs))
            for row, line in enumerate(zip(*columns, strict=True)):
                for column, values in enumerate(mix_inputs(line)):
                    target.store(start + (row * REACH + column) * self.line, values)

    def _multiply(self, patches: Operand, channel: Operand, size: int) -> None:
        code, tile, vectors = self.code, self.tile, ceil_div(size, self.lanes)
        zeros = [code.value(0, np.int32, self.lanes)] * (len(tile.pixels) * vectors)
        panels, pitch = tile.panel(code.constant(self.panels), channel, size)
        length, apart = pitch * tile.walk.steps, self.panels.shape[1]
        for point in code.range(POINTS):
            panel = panels + point * apart
            if self.panels.nbytes >= FAR_BYTES:
                ahead = np.where(point < POINTS - 1, (point + 1) * apart, length)
                tile.lookahead = Lookahead.of_panel(panels + ahead, self.tiling.band)
            for patch in code.range(0, patches, len(tile.pixels)):
                corner = self.points + (point * self.line + patch * self.depth)
                own = self.products + (point * self.product_line + patch * (vectors * self.lanes))
                totals = tile.accumulate(corner, panel, pitch, zeros)
                for number, total in enumerate(totals):
                    own.store(number * self.lanes, total)

    def _mix_sums(self, patch: Operand, channel: Operand, size: int) -> None:
        lanes, width = self.lanes, aligned(size, self.lanes)
        # The last vector comes first, since its idle lanes run on into the next pixel.
        for done in self.code.range(0, width, lanes):
            first = width - lanes - done
            own = self.products + (patch * width + first)
            columns, bias = [], self.bias(channel + first)
            for column in range(REACH):
                points = range(column, POINTS, REACH)
                products = [own.load(point * self.product_line, lanes) for point in points]
                if column == 1:  # One point reaches every output once.
                    products[1] += self.start(channel + first)
                columns.append(mix_products(products))
            for row, line in enumerate(zip(*columns, strict=True)):
                for column, total in enumerate(mix_products(line)):
                    exact = (total.view(np.uint32) * NINTH).view(np.int32) >> GAIN_BITS
                    self.sums.store(
                        (row * OUTPUTS + column) * self._pitch(size) + first, exact + bias
                    )

    def _pitch(self, size: int) -> int:
        """How far apart a patch's pixels have their sums for a block of so many channels."""
        return size if self.is_one_block else aligned(size, self.lanes)

    def _write(self, corner: Sequence[Operand], channel: Operand, size: int) -> None:
        (batch, top, left), lanes, pitch = corner, self.lanes, self._pitch(size)
        filling = self.results.finisher.batch * lanes
        most = min(floor_power(max(WRITTEN_VECTORS * lanes // pitch, 1)), OUTPUTS**2)
        step = min(filling // math.gcd(filling, pitch), most)
        for pixel in self.code.range(0, OUTPUTS**2, step):
            own, sums = self.sums + pixel * pitch, []
            for first in range(0, step * pitch, lanes):
                pieces = []
                for at in range(first // pitch, min(ceil_div(first + lanes, pitch), step)):
                    start, stop = max(at * pitch, first), min(at * pitch + size, first + lanes)
                    place = *self._place_of(at), start - at * pitch
                    pieces.append(LaneRun(start - first, stop - start, *place))
                position = first if self.is_one_block else channel + first % pitch
                sums.append(Sums(own.load(first, lanes), position, pieces))
            down, across = self._place_of(pixel)
            self.results.write((batch, top + down, left + across, channel), sums)

    def _place_of(self, pixel: Operand) -> tuple[Operand, Operand]:
        """The rows and columns from a patch's first output to one of its sixteen."""
        return (pixel >> 2) * self.loop.rows.dilation, (pixel & 3) * self.loop.columns.dilation

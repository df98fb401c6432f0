"""The convolution's schedule on a vector unit: bands of rows, blocks of channels, then tiles.

A lane is an output channel. Each step broadcasts one group of a pixel's inputs to all lanes.
"""

import copy
import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from microinterp.kernels.codegen import Function, Operand, Pointer, Value, Variable
from microinterp.kernels.codegen.vectors import dot
from microinterp.kernels.loops.product_form import Form
from microinterp.kernels.loops.product_tiling import IN_FLIGHT, Tiling, parts
from microinterp.kernels.loops.product_weights import LateWeights, Walk, by_step, in_panels
from microinterp.kernels.loops.results import Piece, Results, Sums
from microinterp.kernels.loops.staging import Band
from microinterp.kernels.loops.weighted import Weighted
from microinterp.kernels.loops.window import Slide
from microinterp.schema import Array

UNROLLED_PRODUCTS = 64
"""The multiplications that an inner loop's body is unrolled to, at most."""


def stepping_back(index: Operand, size: int, total: int) -> Operand:
    """The start of part `index`. The last part overlaps the one before it and ends at `total`."""
    start = index * size
    return np.minimum(start, total - size) if total % size else start


def _flattened(loop: Weighted) -> Weighted | None:
    """A pointwise loop with all its pixels in one column, where tiles fit any image size."""
    batches, height, width, _ = loop.y.shape
    if not (loop.rows.is_identity and loop.columns.is_identity) or loop.weights.shape[0] > 1:
        return None
    pixels = batches * height * width
    views = [v.try_reshape((1, pixels, 1, v.shape[3])) for v in (loop.x, *loop.extras, loop.y)]
    shaped = [view for view in views if view is not None]
    if len(shaped) < len(views):
        return None
    flat = copy.copy(loop)
    flat.inputs, flat.outputs = (shaped[0], loop.weights, *shaped[1:-1]), (shaped[-1],)
    flat.rows, flat.columns = Slide.identity(pixels), Slide.identity(1)
    return flat


class VectorProduct:
    """Writes one convolution into a function."""

    def __init__(self, code: Function, loop: Weighted) -> None:
        self.code, self.lanes = code, code.target.lanes
        self.form = form = Form.of(loop, code.target)
        options = [(Tiling.of(c, form, code.target), c) for c in (_flattened(loop), loop) if c]
        self.tiling, self.loop = tiling, loop = min(options, key=lambda pair: pair[0].cycles)
        self.walk = walk = Walk.of(loop, form, tiling)
        slack = walk.groups * form.group - walk.run
        self.band = Band(code, loop, tiling.band, form.x_type, form.x_shift, slack)
        self.channels = loop.y.shape[3] * tiling.fold
        order = np.arange(parts(self.channels, self.lanes) * self.lanes) % loop.y.shape[3]
        self.results = Results(code, loop, order)
        self.start = self.results.finisher.column(self._starting_sums())
        self.late = None if loop.has_fixed_weights else LateWeights(code, loop, form, walk)
        # Weights that stay off centre, to fit a byte, need the sum of each window taken off.
        self.weight_excess = loop.weight_zero + form.weight_shift
        self.tile_count = parts(tiling.band, tiling.rows), parts(loop.y.shape[2], self._tile_width)

    @property
    def _tile_width(self) -> int:
        return self.tiling.columns * self.tiling.fold

    def emit(self) -> None:
        code, tiling, (batches, height, _, _) = self.code, self.tiling, self.loop.y.shape
        bands, block = parts(height, tiling.band), tiling.vectors * self.lanes
        teams = code.target.threads if tiling.shares_channels else 1
        whole, rest = divmod(self.channels, block)
        for item in code.share(batches * bands * teams, tiling.cycles):
            team, job = item // (batches * bands), item % (batches * bands)
            batch, top = job // bands, stepping_back(job % bands, tiling.band, height)
            image = self.band.fetch(batch, top)
            weights = self.late.pack(batch) if self.late else code.constant(self._panels)
            excess = self._window_sums(image) if self.weight_excess else None
            first, last = (
                (0, whole) if teams == 1 else (whole * t // teams for t in (team, team + 1))
            )
            for index in code.range(first, last):
                self._block(image, weights, excess, (batch, top), index * block, block)
            if rest:
                with code.when(team == 0):
                    self._block(image, weights, excess, (batch, top), whole * block, rest)

    def _block(
        self,
        image: Pointer,
        weights: Pointer,
        excess: Pointer | None,
        origin: tuple[Operand, Operand],
        channel: Operand,
        count: int,
    ) -> None:
        """`count` channels of every pixel in a band."""
        lanes, group, tiling = self.lanes, self.form.group, self.tiling
        firsts = range(0, count, lanes)
        if self.late:
            panel, pitch = weights + channel * group, self.late.channels * group
        else:
            panel, pitch = weights + channel * self.walk.steps * group, len(firsts) * lanes * group
        pixels = list(itertools.product(range(tiling.rows), range(tiling.columns)))
        for number, row, column, corner in self._tiles(image):
            starts = [[self.start(channel + first) for first in firsts] for _ in pixels]
            if excess is not None:
                kept = excess + number * len(pixels) * self._excess_lanes
                for pixel, own in enumerate(starts):
                    for vector, first in enumerate(firsts):
                        at = pixel * self._excess_lanes + (first if tiling.fold > 1 else 0)
                        own[vector] -= kept.load(at, lanes if tiling.fold > 1 else 1)
            totals = self._accumulate(corner, panel, pitch, starts)
            tile = [
                Sums(total, channel + first, self._pieces(r, c, first, min(lanes, count - first)))
                for (r, c), own in zip(pixels, totals, strict=True)
                for first, total in zip(firsts, own, strict=True)
            ]
            self.results.write((origin[0], origin[1] + row, column, channel), tile)

    def _tiles(self, image: Pointer) -> Iterator[tuple[Operand, Operand, Operand, Pointer]]:
        """Each tile of a band: its number, row, column, and its first window's corner."""
        loop, tiling, (down, across) = self.loop, self.tiling, self.tile_count
        for i in self.code.range(down):
            row = stepping_back(i, tiling.rows, tiling.band)
            line = image + row * (loop.rows.stride * self.band.row_stride)
            for j in self.code.range(across):
                column = stepping_back(j, self._tile_width, loop.y.shape[2])
                corner = line + column * (loop.columns.stride * loop.x.shape[3])
                yield i * across + j, row, column, corner

    def _pieces(self, row: int, column: int, first: int, count: int) -> list[Piece]:
        fold, channels = self.tiling.fold, self.loop.y.shape[3]
        if fold == 1:
            return [Piece(0, count, row, column, first)]
        pieces, at = [], first
        while at < first + count:
            pixel, channel = divmod(at, channels)
            size = min(channels - channel, first + count - at)
            pieces.append(Piece(at - first, size, row, column * fold + pixel, channel))
            at += size
        return pieces

    def _accumulate(
        self, corner: Pointer, panel: Pointer, pitch: int, starts: Sequence[Sequence[Value]]
    ) -> list[list[Value]]:
        """The sums of one tile, by pixel and vector. `pitch` is the weights of one step."""
        code, loop, tiling, form = self.code, self.loop, self.tiling, self.form
        vectors, width = len(starts[0]), self.lanes * form.group
        across = tiling.fold * loop.columns.stride * loop.x.shape[3]
        down = loop.rows.stride * self.band.row_stride
        pixels = [r * down + c * across for r in range(tiling.rows) for c in range(tiling.columns)]
        outer, inner = self._axes(len(pixels) * vectors)
        # A small tile keeps several sums for each output, so that no step waits for the last.
        ways = max(min(IN_FLIGHT // (len(pixels) * vectors), len(inner)), 1)
        sums: list[list[list[Variable]]] = [
            [
                [code.variable(s if way == 0 else 0, s.dtype, self.lanes) for way in range(ways)]
                for s in own
            ]
            for own in starts
        ]
        work = [
            (offset + at, step, p)
            for step, offset in enumerate(inner)
            for p, at in enumerate(pixels)
        ]
        for x, step in self._steps(corner, 0, outer):
            weights, loaded, inputs = panel + step * (len(inner) * pitch), {}, {}
            for offset, member, pixel in sorted(work) if self.walk.taps_inside else work:
                if offset not in inputs or not self.walk.taps_inside:
                    inputs[offset] = self._broadcast(x + offset)
                for vector, own in enumerate(sums[pixel]):
                    if (at := member * pitch + vector * width) not in loaded:
                        loaded[at] = weights.load_here(at, width).astype(form.weight_type)
                    total = own[member % ways]
                    total.value = dot(total.value, inputs[offset], loaded[at])
        return [[sum((w.value for w in own[1:]), own[0].value) for own in pixel] for pixel in sums]

    def _axes(self, products: int) -> tuple[list[tuple[int, int]], list[int]]:
        """The window's run-time loops as (count, stride), and the offsets unrolled within them."""
        loop, walk = self.loop, self.walk
        rows = walk.rows, loop.rows.dilation * self.band.row_stride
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

    @cached_property
    def _shifted_weights(self) -> Array:
        weights = self.loop.weights.array()[0]
        if self.loop.is_float:
            return np.asarray(weights)
        return np.asarray(weights.astype(np.int32) + self.form.weight_shift).astype(
            self._stored_type
        )

    @property
    def _stored_type(self) -> np.dtype[np.generic]:
        """Weights that serve few pixels stay bytes, since fetching them is then the whole cost."""
        is_lean = self.tiling.rows * self.tiling.columns <= 2 or self.lanes == 1
        if is_lean and self.loop.weights.dtype == np.int8 and not self.loop.weight_zero:
            return np.dtype(np.int8)
        return self.form.weight_type

    @cached_property
    def _panels(self) -> Array:
        return self._packed(self._shifted_weights, self.tiling.vectors)

    def _packed(self, weights: Array, vectors: int) -> Array:
        steps = by_step(weights, self.loop, self.form, self.tiling, self.walk)
        return in_panels(steps, self.lanes, vectors)

    def _starting_sums(self) -> Array:
        """The bias, less what the input's distance from its centre adds."""
        loop = self.loop
        bias, excess = loop.bias, loop.x_zero + self.form.x_shift
        if excess:
            centred = loop.weights.array()[0].astype(np.int32) - loop.weight_zero
            bias = bias - excess * centred.sum(axis=(1, 2, 3), dtype=np.int64)
        return bias.astype(loop.sum_type)

    @property
    def _excess_lanes(self) -> int:
        return self.tiling.vectors * self.lanes if self.tiling.fold > 1 else 1

    def _window_sums(self, image: Pointer) -> Pointer:
        """For each pixel of each tile, the sum of its inputs times the weights' excess."""
        code, tiling, lanes = self.code, self.tiling, self.lanes
        is_folded, pixels = tiling.fold > 1, tiling.rows * tiling.columns
        vectors = tiling.vectors if is_folded else 1
        shape = (self.loop.y.shape[3] if is_folded else lanes, *self.loop.weights.shape[2:])
        panel = code.constant(self._packed(np.full(shape, self.weight_excess, np.int8), vectors))
        kept = code.scratch(np.int32, int(np.prod(self.tile_count)) * pixels * self._excess_lanes)
        zeros = [[code.value(0, np.int32, lanes)] * vectors] * pixels
        for number, _, _, corner in self._tiles(image):
            totals = self._accumulate(corner, panel, vectors * lanes * self.form.group, zeros)
            place = kept + number * (pixels * self._excess_lanes)
            for at, total in enumerate(itertools.chain(*totals)):
                place.store(at * lanes if is_folded else at, total if is_folded else total[0])
        return kept

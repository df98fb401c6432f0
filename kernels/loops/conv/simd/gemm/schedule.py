"""The convolution's schedule on a vector unit: bands of rows, blocks of channels, then tiles."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from microinterp.kernels.codegen import Derived, Function, Operand, Pointer, Value
from microinterp.kernels.loops.conv.base import WindowedProduct
from microinterp.kernels.loops.conv.schedule import Schedule
from microinterp.kernels.loops.conv.simd.gemm.instruction_sets import matrix_format, tile_product
from microinterp.kernels.loops.conv.simd.gemm.lookahead import LINE_BYTES, Lookahead
from microinterp.kernels.loops.conv.simd.gemm.microkernel import TileProduct
from microinterp.kernels.loops.conv.simd.gemm.packing import LateWeights, Walk
from microinterp.kernels.loops.conv.simd.gemm.spread import SpreadTileProduct
from microinterp.kernels.loops.conv.simd.gemm.tiling import FAR_BYTES, GemmTiling, is_shared
from microinterp.kernels.loops.conv.simd.input_band import PaddedInput
from microinterp.kernels.loops.conv.simd.store import TileStore
from microinterp.kernels.loops.nest import Tiles, offset
from microinterp.kernels.loops.window import WindowAxis
from microinterp.memory.sizes import aligned, ceil_div
from microinterp.schema import Array


def _in_one_column(loop: WindowedProduct) -> WindowedProduct | None:
    """A pointwise loop with all its pixels in one column, where tiles fit any image size."""
    if not (loop.is_pointwise and loop.weights.shape[0] == 1 and (flat := loop.flattened(1))):
        return None
    x = loop.x.try_reshape((*flat.y.shape[:3], loop.x.shape[3]))
    return x and flat.reading(x, WindowAxis.identity(x.shape[1]), WindowAxis.identity(1))


class VectorProduct(Schedule):
    """Writes one convolution into a function."""

    needs_room = True

    def __init__(self, code: Function, loop: WindowedProduct) -> None:
        self.code, self.lanes = code, code.target.lanes
        self.form = form = matrix_format(loop, code.target)
        shapes = filter(None, [_in_one_column(loop), loop])
        options = [(GemmTiling.of(shape, form, code.target), shape) for shape in shapes]
        self.tiling, self.loop = tiling, loop = min(options, key=lambda pair: pair[0].cycles)
        walk, wide = Walk.of(loop, form, tiling), form._replace(group=form.group * tiling.spread)
        slack = -Walk.of(loop, wide, tiling).run % wide.group
        self.band = PaddedInput(code, loop, tiling.band, form.x_type, form.x_shift, slack)
        self.tile = tile_product(code, loop, form, tiling, self.band.row_stride)
        self._ends: dict[TileProduct, tuple[Callable[[Operand, int], list[Value]], TileStore]] = {}
        """For each kind of tile, where its sums start and where they go."""
        self.late = None if loop.has_fixed_weights else LateWeights(code, loop, form, walk)
        # Weights that stay off centre, to fit a byte, need the sum of each window taken off.
        self.weight_excess = loop.weight_zero + form.weight_shift
        self.excess_lanes = len(self.tile.order) if tiling.fold > 1 else 1

    def emit(self) -> None:
        code, tiling, (batches, height, _, _) = self.code, self.tiling, self.loop.y.shape
        bands, block = ceil_div(height, tiling.band), tiling.vectors * self.lanes
        teams = code.target.threads if tiling.shares_channels else 1
        apart, together = tiling.apart, self.tile.channels - tiling.apart
        whole, rest = divmod(together, block)
        if not self.late:
            weights = code.constant(self._panels(self.tile, slice(together)))
            size = aligned(together, self.lanes) * self.tile.walk.steps * self.form.group
            uses = batches * bands * self.tile.per_band * len(self.tile.pixels)
            self.tile.lookahead = Lookahead.past(weights, size, uses)
        for item in code.share(batches * bands * teams, tiling.cycles):
            team, job = item // (batches * bands), item % (batches * bands)
            batch, top = job // bands, Tiles(height, tiling.band).start(job % bands)
            image = self.band.fetch(batch, top)
            if self.late:
                weights = self.late.pack(batch)
            excess = self._window_sums(image) if self.weight_excess else None
            share = [whole] if teams == 1 else [whole * t // teams for t in (team, team + 1)]
            for index in code.range(*share):
                self._block(self.tile, image, weights, excess, (batch, top), index * block, block)
            with code.when(team == 0):
                if rest:
                    self._block(
                        self.tile, image, weights, excess, (batch, top), whole * block, rest
                    )
                if apart:
                    tile = SpreadTileProduct(
                        code, self.loop, self.form, tiling, self.band.row_stride
                    )
                    last = code.constant(self._panels(tile, slice(together, None)))
                    self._block(tile, image, last, None, (batch, top), together, apart)

    def _block(
        self,
        tile: TileProduct,
        image: Pointer,
        weights: Pointer,
        excess: Pointer | None,
        origin: tuple[Operand, Operand],
        channel: Operand,
        count: int,
    ) -> None:
        """`count` channels of every pixel in a band."""
        group, kept = self.form.group, self.excess_lanes
        if self.late:
            panel, pitch = weights + channel * group, self.late.channels * group
        else:
            panel, pitch = tile.panel(weights, channel, count)
            if self.tiling.streams_weights:
                uses = tile.per_band * len(tile.pixels)
                tile.lookahead = Lookahead.of_panel(panel + pitch * tile.walk.steps, uses)
        slots = [
            (p, first) for p in range(len(tile.pixels)) for first in range(0, count, self.lanes)
        ]
        if tile not in self._ends:
            results = TileStore(self.code, self.loop, tile.order)
            self._ends[tile] = tile.starting(results.finisher, self._first_sums()), results
        starting, results = self._ends[tile]
        for number, row, column, corner in tile.tiles(image):
            starts, place = starting(channel, count), (origin[0], origin[1] + row, column, channel)
            self._ask_for_extras(place, count)
            if excess is not None:
                own = excess + number * (len(tile.pixels) * kept)
                amounts = (
                    own.load(p * kept + first % kept, min(kept, self.lanes)) for p, first in slots
                )
                starts = [start - amount for start, amount in zip(starts, amounts, strict=True)]
            sums = tile.placed_tile(tile.accumulate(corner, panel, pitch, starts), channel, count)
            results.write(place, sums)

    def _ask_for_extras(self, place: Sequence[Operand], count: int) -> None:
        """A tile's end would wait for a large operand of its epilogue, such as a residual."""
        for view in self.loop.extras if self.code.target.has_prefetch else ():
            if view.is_dense and view.nbytes > 2 * FAR_BYTES and self.tiling.fold == 1:
                corner = self.code.pointer(view) + offset(place, view.strides)
                lines = range(0, count, LINE_BYTES // view.dtype.itemsize)
                for pixel, at in itertools.product(self.tile.pixels, lines):
                    self.code.isa.prefetch(corner + (offset(pixel, view.strides[1:]) + at))

    def _first_sums(self) -> Array | Derived:
        loop, zero = self.loop, self.loop.x_zero + self.form.x_shift
        if loop.has_fixed_weights and zero:
            return Derived(loop.weights, partial(loop.starting_sums, zero), loop.sum_type)
        return loop.starting_sums(zero)

    def _panels(self, tile: TileProduct, channels: slice) -> Derived:
        loop = self.loop
        # Weights that serve few pixels stay bytes, since fetching them is then the whole cost.
        has_few = loop.y.size <= 2 * loop.y.shape[3] or is_shared(loop, self.code.target)
        is_lean = has_few and loop.weights.dtype == np.int8 and not loop.weight_zero
        form = self.form
        if is_lean:
            form = form._replace(weight_type=loop.weights.dtype, weight_shift=0)

        def panels(weights: Array) -> Array:
            return tile.packed(form.shifted(weights[0, channels]))

        return Derived(loop.weights, panels, form.weight_type)

    def _window_sums(self, image: Pointer) -> Pointer:
        """For each pixel of each tile, the sum of its inputs times the weights' excess.

        One number serves all of a pixel's channels, unless they belong to several folded pixels.
        """
        code, tile, lanes, kept = self.code, self.tile, self.lanes, self.excess_lanes
        shape = (self.loop.y.shape[3] if kept > 1 else lanes, *self.loop.weights.shape[2:])
        weights = code.constant(tile.packed(np.full(shape, self.weight_excess, np.int8)))
        sums = code.scratch(np.int32, tile.per_band * len(tile.pixels) * kept)
        zeros = [code.value(0, np.int32, lanes)] * (len(tile.pixels) * ceil_div(kept, lanes))
        for number, _, _, corner in tile.tiles(image):
            own, step = sums + number * (len(tile.pixels) * kept), min(kept, lanes)
            for at, total in enumerate(
                tile.accumulate(corner, *tile.panel(weights, 0, kept), zeros)
            ):
                own.store(at * step, total[:step])
        return sums

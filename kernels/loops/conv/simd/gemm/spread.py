"""Tiles in which a channel takes several lanes, so that odd channel counts leave few idle."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from microinterp.kernels.codegen import Derived, Function, Operand, Pointer, Value, concatenate
from microinterp.kernels.loops.conv.base import WindowedProduct
from microinterp.kernels.loops.conv.requantize.simd import Finisher
from microinterp.kernels.loops.conv.simd.formats import OperandFormat
from microinterp.kernels.loops.conv.simd.gemm.microkernel import TileProduct
from microinterp.kernels.loops.conv.simd.gemm.packing import by_step, in_panels
from microinterp.kernels.loops.conv.simd.gemm.tiling import GemmTiling
from microinterp.kernels.loops.conv.simd.store import LaneRun, Sums
from microinterp.memory.sizes import ceil_div
from microinterp.schema import Array


class SpreadTileProduct(TileProduct):
    """For the last `tiling.apart` channels: each takes `tiling.spread` lanes.

    Those lanes take turns along the window and are added up at the end. That leaves a part of a
    vector, and the parts of all pixels then lie end to end.
    """

    def __init__(
        self,
        code: Function,
        loop: WindowedProduct,
        form: OperandFormat,
        tiling: GemmTiling,
        row_stride: int,
    ) -> None:
        super().__init__(
            code, loop, form._replace(group=form.group * tiling.spread), tiling, row_stride
        )
        self._vector_elements, self._part = self.lanes * form.group, self.lanes // tiling.spread
        self._vectors = ceil_div(tiling.apart, self._part)
        own = np.arange(self._vectors * self._part) % tiling.apart
        self.order = np.tile(self.channels - tiling.apart + own, tiling.spread)
        firsts = range(0, len(own) * len(self.pixels), self.lanes)
        self._positions = [first % len(self.order) for first in firsts]

    def packed(self, weights: Array) -> Array:
        steps = by_step(weights, self.loop, self.form, self.tiling, self.walk)
        return in_panels(steps, self._part, self._vectors)

    def panel(self, packed: Pointer, channel: Operand, count: int) -> tuple[Pointer, int]:
        return packed, self._vectors * self._vector_elements

    def starting(
        self, finisher: Finisher, sums: Array | Derived
    ) -> Callable[[Operand, int], list[Value]]:
        column = finisher.starting(sums)
        return lambda channel, count: [column(position) for position in self._positions]

    def accumulate(
        self, corner: Pointer, panel: Pointer, pitch: int, starts: Sequence[Value]
    ) -> list[Value]:
        zero = self.code.value(0, self.loop.sum_type, self.lanes)
        totals = super().accumulate(corner, panel, pitch, [zero] * self._vectors * len(self.pixels))
        for _ in range(self.tiling.spread // 2):
            padded = [*totals, zero]
            pairs = (concatenate(padded[at : at + 2]) for at in range(0, len(totals), 2))
            totals = [pair[::2] + pair[1::2] for pair in pairs]
        return [total + start for total, start in zip(totals, starts, strict=True)]

    def placed_tile(self, totals: Sequence[Value], channel: Operand, count: int) -> list[Sums]:
        part, spread = self._part, self.tiling.spread
        places = itertools.product(self.pixels, range(0, count, part))
        pieces = [
            LaneRun(number % spread * part, min(part, count - first), *pixel, first)
            for number, (pixel, first) in enumerate(places)
        ]
        return [
            Sums(total, self._positions[at], pieces[spread * at :][:spread])
            for at, total in enumerate(totals)
        ]

    def _broadcast(self, x: Pointer) -> Value:
        words = x.view(np.int64).load_here(0, self.tiling.spread // 2)
        return words.shuffle([lane % words.lanes for lane in range(self.lanes // 2)]).view(x.dtype)

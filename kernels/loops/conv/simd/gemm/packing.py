"""Weights in the order that the inner loop reads them."""

import math
from typing import NamedTuple

import numpy as np

from microinterp.kernels.codegen import Function, Operand, Pointer
from microinterp.kernels.loops.conv.base import WindowedProduct
from microinterp.kernels.loops.conv.simd.formats import OperandFormat
from microinterp.kernels.loops.conv.simd.gemm.tiling import GemmTiling
from microinterp.kernels.loops.conv.simd.input_band import shifted, write_run
from microinterp.kernels.loops.movement.emit import emit_move
from microinterp.kernels.loops.view import View, dense_strides
from microinterp.memory.sizes import aligned, ceil_div
from microinterp.schema import Array

FILLING_BITS = 1
"""Among folded float weights, bits up to these mark the filling, so a true zero is stored as -0.

With 0 here, LLVM would turn the test round and then fail to merge it into the multiplication.
"""


class Walk(NamedTuple):
    """A window as rows of segments, each a run of neighbouring input elements cut into groups."""

    rows: int
    segments: int
    run: int
    groups: int
    taps_inside: bool
    """Segments are the innermost axis, so that neighbouring pixels share their loads."""

    @classmethod
    def of(cls, loop: WindowedProduct, form: OperandFormat, tiling: GemmTiling) -> "Walk":
        columns, depth = loop.columns, loop.x.shape[3]
        taps_inside = (
            loop.has_fixed_weights
            and not form.kernel
            and tiling.fold == tiling.vectors == columns.stride == columns.dilation == 1
            and columns.taps in (2, 3)
            and depth % form.group == 0
        )
        if taps_inside or columns.dilation > 1 or not loop.has_fixed_weights:
            segments, run = columns.taps, depth
        else:
            segments, run = 1, (columns.taps + (tiling.fold - 1) * columns.stride) * depth
        return cls(loop.rows.taps, segments, run, ceil_div(run, form.group), taps_inside)

    @property
    def steps(self) -> int:
        return self.rows * self.segments * self.groups


def by_step(
    weights: Array, loop: WindowedProduct, form: OperandFormat, tiling: GemmTiling, walk: Walk
) -> Array:
    """[channel, row, column, depth] as [step, folded channel, member of a group], zero-filled."""
    channels, rows, taps, depth = weights.shape
    fold, stride = tiling.fold, loop.columns.stride
    if loop.is_float and fold > 1:
        weights = np.where(weights.view(np.uint32) <= FILLING_BITS, np.float32(-0.0), weights)
    wide = weights[np.newaxis]
    if fold > 1:
        wide = np.zeros((fold, channels, rows, taps + (fold - 1) * stride, depth), weights.dtype)
        for pixel in range(fold):
            wide[pixel, :, :, pixel * stride : pixel * stride + taps] = weights
    runs = np.ascontiguousarray(wide).reshape(fold * channels, rows, walk.segments, walk.run)
    if spare := -walk.run % form.group:
        runs = np.pad(runs, [(0, 0)] * 3 + [(0, spare)])
    groups = runs.reshape(*runs.shape[:3], walk.groups, form.group)
    order = (1, 3, 2, 0, 4) if walk.taps_inside else (1, 2, 3, 0, 4)
    return groups.transpose(order).reshape(walk.steps, len(runs), form.group)


def in_panels(steps: Array, lanes: int, vectors: int, out: Array | None = None) -> Array:
    """Channels filled up to whole vectors, and each tile's share of them laid end to end."""
    count, channels, group = steps.shape
    if spare := -channels % lanes:
        steps = np.pad(steps, [(0, 0), (0, spare), (0, 0)])
    out = np.empty(steps.size, steps.dtype) if out is None else out[: steps.size]
    # NumPy moves a group five times as fast when that is one element.
    word = f"V{group * steps.itemsize}"
    source, target = steps.view(word)[..., 0], out.view(word)
    for at in range(0, channels, lanes * vectors):
        panel = source[:, at : at + lanes * vectors]
        target[at * count :][: panel.size].reshape(panel.shape)[...] = panel
    return out


class LateWeights:
    """Weights that arrive at run time, packed into scratch as [step, channel, member]."""

    def __init__(
        self, code: Function, loop: WindowedProduct, form: OperandFormat, walk: Walk
    ) -> None:
        self.code, self.loop, self.form = code, loop, form
        self.channels = aligned(loop.y.shape[3], code.target.lanes)
        self.shape = (walk.rows, walk.segments, walk.groups, self.channels, form.group)
        self.size = math.prod(self.shape)
        self.raw = code.scratch(loop.weights.dtype, self.size)
        self.ready = self.raw if loop.is_float else code.scratch(form.weight_type, self.size)

    def pack(self, batch: Operand) -> Pointer:
        code, form, weights = self.code, self.form, self.loop.weights
        if self.size != weights.size // weights.shape[0]:
            filler = self.loop.weight_zero
            write_run(
                self.raw, self.size, lambda _, lanes: code.value(filler, weights.dtype, lanes)
            )
        start = code.pointer(weights) + (batch * weights.strides[0] if weights.shape[0] > 1 else 0)
        source = weights.select(0, 0)._replace(offset=0).transpose((1, 2, 3, 0))
        rows, taps, depth, channels = source.shape
        whole, rest = divmod(depth, form.group)
        packed = View(weights.tensor, weights.dtype, self.shape, dense_strides(self.shape))
        for first, groups, members in (0, whole, form.group), (whole, 1, rest):
            if groups * members:
                part = source.narrow(2, first * form.group, groups * members)
                part = part.reshape(rows, taps, groups, members, channels).transpose(
                    (0, 1, 2, 4, 3)
                )
                place = packed.narrow(2, first, groups).narrow(3, 0, channels).narrow(4, 0, members)
                emit_move(code, part, place, start + part.offset, self.raw + place.offset)
        if self.ready is not self.raw:
            write_run(self.ready, self.size, self._centred)
        return self.ready

    def _centred(self, start: Operand, lanes: int) -> Operand:
        return shifted(self.raw.load(start, lanes), self.form.weight_type, self.form.weight_shift)

"""Strided copies."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from microinterp.kernels.codegen import Function, Operand, Target
from microinterp.kernels.loops.elementwise import Map
from microinterp.kernels.loops.loop import Access
from microinterp.kernels.loops.movement.emit import emit_move, emit_shift, move_overlaps
from microinterp.kernels.loops.placement import in_order, may_overlap
from microinterp.kernels.loops.view import View, dense_strides
from microinterp.memory import Tensor
from microinterp.schema import Array

WORTH_REARRANGING = 1024
"""The elements below which NumPy's own order of copying is quick enough."""


def identity(x: Operand) -> Operand:
    return x


def compact(values: Array) -> View:
    """The values as a constant: of one element if they are all the same."""
    elements = values.reshape(-1, 1).view(np.uint8) if any(values.strides) else np.zeros((1, 1))
    return View.constant(values.flat[0] if (elements == elements[0]).all() else values)


class Copy(Map):
    """A strided copy, which broadcasts its source. The two views may overlap."""

    def __init__(self, source: Tensor | View, target: Tensor | View) -> None:
        super().__init__(identity, [source], target)

    @property
    def source(self) -> View:
        return self.inputs[0]

    @property
    def target(self) -> View:
        return self.outputs[0]

    @property
    def converts(self) -> bool:
        return self.source.dtype != self.target.dtype

    def bind(self) -> Callable[[], None]:
        source, target = self.source, self.target
        if target.size >= WORTH_REARRANGING and not (self.converts or may_overlap(source, target)):
            target, source = in_order(target, source)
            return _bind_rearranged(source.array(), target.array())
        return partial(target.array().__setitem__, ..., source.array())

    def emit(self, code: Function) -> None:
        source, target = self.source, self.target
        if self.converts:
            super().emit(code)
        elif not may_overlap(source, target):
            emit_move(code, source, target, code.pointer(source), code.pointer(target), share=True)
        elif self._shifts_down:
            emit_shift(code, source, target)
        else:
            spare = code.scratch(source.dtype, source.size)
            dense = View(target.tensor, target.dtype, target.shape, dense_strides(target.shape))
            emit_move(code, source, dense, code.pointer(source), spare)
            emit_move(code, dense, target, spare, code.pointer(target))

    def access(self, target: Target | None = None) -> Access:
        if self.converts or not target:
            return super().access(target)
        old, new = self.views
        if may_overlap(old, new):
            return Access(0 if self._shifts_down else old.nbytes)
        return Access(0, [*super().access().overlaps, *move_overlaps(target, old, new, new)])

    @property
    def _shifts_down(self) -> bool:
        return (
            self.source.strides == self.target.strides and self.target.offset <= self.source.offset
        )


def _bind_rearranged(source: Array, target: Array) -> Callable[[], None]:
    """NumPy pays for each pass along the target's last axis, so a short one is done away with."""
    length = target.shape[-1]
    if target.ndim > 1 and source.strides[-1] == target.strides[-1] == target.itemsize:
        run = np.dtype((np.void, length * target.itemsize))
        return partial(target.view(run).__setitem__, ..., source.view(run))
    if length > 4 or math.prod(target.shape[-2:-1]) <= length:
        return partial(target.__setitem__, ..., source)
    columns = [(source[..., index], target[..., index]) for index in range(length)]

    def run_columns() -> None:
        for column, new_column in columns:
            new_column[...] = column

    return run_columns

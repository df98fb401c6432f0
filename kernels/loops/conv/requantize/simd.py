"""Emits the output stage for vectors of sums, whose constants lie in a column for each table."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from microinterp.kernels.codegen import Derived, Function, Operand, Value, concatenate
from microinterp.kernels.loops.conv.requantize.forms import requantizer
from microinterp.kernels.loops.conv.requantize.reference import Rescale
from microinterp.schema import Array

if TYPE_CHECKING:
    from microinterp.kernels.loops.conv.base import WindowedProduct

Column: TypeAlias = Callable[[Operand], Value]
"""Gives a vector of per-channel constants, from a position in the schedule's order of channels."""


class Finisher:
    """Emits a loop's stage. `order` has the channel of each position, in whole vectors."""

    def __init__(self, code: Function, loop: "WindowedProduct", order: Array) -> None:
        self.code, self.order = code, order
        self._form = form = requantizer(loop, code.target, code.target.lanes)
        stage = loop.stage
        self.batch = 4 // stage.dtype.itemsize if form.narrow and isinstance(stage, Rescale) else 1
        """How many vectors of sums fill a vector of outputs."""
        self._columns = [self.column(table) for table in form.tables]
        self._lift = None if form.lift is None else self.column(form.lift.astype(loop.sum_type))

    def column(self, table: Array | Derived) -> Column:
        """A table's entries for a vector's lanes."""
        code, lanes = self.code, self.code.target.lanes
        if isinstance(table, Derived):
            ordered = table[self.order]
            return lambda position: code.constant(ordered).load(position, lanes)
        if not table.any():
            return lambda position: code.value(0, table.dtype, lanes)
        if np.all(table == table[0]):  # As data, so that layers with other scales share the code.
            number = table[:1]
            return lambda position: code.constant(number)[0].splat(lanes)
        laid_out = np.ascontiguousarray(table[self.order])
        return lambda position: code.constant(laid_out).load(position, lanes)

    def starting(self, sums: Array | Derived) -> Column:
        """Each channel's first sum, plus what `finish` would add first. All sums must start so."""
        self._lift = None
        return self.column(self._form.lifted(sums))

    def finish(self, sums: Sequence[Value], positions: Sequence[Operand]) -> Value:
        """The outputs of up to `batch` vectors, end to end."""
        if self._lift:
            sums = [part + self._lift(at) for part, at in zip(sums, positions, strict=True)]
        results = [
            self._form.formula(part, *(column(at) for column in self._columns))
            for part, at in zip(sums, positions, strict=True)
        ]
        return (self._form.narrow or concatenate)(results)

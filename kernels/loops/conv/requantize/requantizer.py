"""What a form of the output stage is asked for, and what it gives."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self, TypeAlias, overload

import numpy as np

from microinterp.kernels.codegen import Derived, Operand, Target, Value
from microinterp.kernels.loops.conv.requantize.reference import Rescale
from microinterp.schema import Array

if TYPE_CHECKING:
    from microinterp.kernels.loops.conv.base import WindowedProduct


class Rescaling(NamedTuple):
    """A stage to compile. Each channel's sums, with their bias, lie from `low` to `high`."""

    stage: Rescale
    low: Array
    high: Array
    target: Target

    @classmethod
    def of(cls, loop: "WindowedProduct", target: Target) -> Self | None:
        if not isinstance(loop.stage, Rescale) or loop.sum_type.kind == "f":
            return None
        return cls(loop.stage, *loop.sum_range, target)

    @property
    def bound(self) -> int:
        """No sum is larger in magnitude."""
        return int(np.abs([self.low, self.high]).max(initial=0))


class Requantizer(NamedTuple):
    """An output stage as `formula(sum + lift, *one entry of each table)`.

    A table has one element, or one for each channel. So has the lift, which costs nothing where it
    can join the bias.
    """

    tables: Sequence[Array]
    formula: Callable[..., Operand]
    lift: Array | None = None
    narrow: Callable[[Sequence[Value]], Value] | None = None
    """From the formula's results for up to a register of outputs, to those outputs.

    It is for vectors, which are cheaper to clamp once they are narrow and joined. Without it the
    formula gives the outputs.
    """

    @overload
    def lifted(self, sums: Array) -> Array: ...
    @overload
    def lifted(self, sums: Derived) -> Derived: ...
    def lifted(self, sums: Array | Derived) -> Array | Derived:
        return sums if self.lift is None else sums + self.lift.astype(sums.dtype)


Form: TypeAlias = Callable[[Rescaling], Requantizer | None]
"""Gives a requantizer only if `prove` accepts it, and nothing in it can overflow."""

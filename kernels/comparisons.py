"""Comparisons, logic and selection."""

from collections.abc import Iterable

import numpy as np

from microinterp.kernels.codegen import Operand
from microinterp.kernels.elementwise import BinaryKernel, UnaryKernel, broadcast_shape
from microinterp.kernels.fixed_point import Multiplier, scale_double
from microinterp.kernels.kernel import (
    BOOL,
    FLOATS,
    INDICES,
    QUANTIZED,
    Kernel,
    dtypes,
    expect,
    expect_same_type,
    expect_type,
    register,
)
from microinterp.kernels.loops.elementwise import Formula, Map
from microinterp.kernels.loops.loop import Loop
from microinterp.kernels.loops.view import View
from microinterp.kernels.quantized import centred

ORDERED = FLOATS | QUANTIZED | INDICES
SELECTABLE = ORDERED | BOOL | dtypes("uint32")


class Comparison(BinaryKernel):
    """Compares two inputs. Quantised ones are first rounded to multiples of 1/256."""

    plain_types = QUANTIZED

    def check_types(self) -> None:
        expect_same_type(*self.inputs)
        expect_type(self.output, BOOL)

    def quantized(self) -> Formula:
        first, second = self.inputs
        if max(first.scale, second.scale) >= 1:
            return lambda a, b: self.formula(
                centred(a, first.zero_point).astype(np.float64) * first.scale,
                centred(b, second.zero_point).astype(np.float64) * second.scale,
            )
        left, right = Multiplier.of(first.scale), Multiplier.of(second.scale)
        return lambda a, b: self.formula(
            scale_double(centred(a, first.zero_point) << 8, left),
            scale_double(centred(b, second.zero_point) << 8, right),
        )


@register("EQUAL", dtypes=ORDERED | BOOL)
class Equal(Comparison):
    """a == b."""

    formula = np.equal


@register("NOT_EQUAL", dtypes=ORDERED | BOOL)
class NotEqual(Comparison):
    """a != b."""

    formula = np.not_equal


@register("GREATER", dtypes=ORDERED)
class Greater(Comparison):
    """a > b."""

    formula = np.greater


@register("GREATER_EQUAL", dtypes=ORDERED)
class GreaterEqual(Comparison):
    """a >= b."""

    formula = np.greater_equal


@register("LESS", dtypes=ORDERED)
class Less(Comparison):
    """a < b."""

    formula = np.less


@register("LESS_EQUAL", dtypes=ORDERED)
class LessEqual(Comparison):
    """a <= b."""

    formula = np.less_equal


@register("LOGICAL_AND", dtypes=BOOL)
class LogicalAnd(BinaryKernel):
    """a and b."""

    formula = np.logical_and


@register("LOGICAL_OR", dtypes=BOOL)
class LogicalOr(BinaryKernel):
    """a or b."""

    formula = np.logical_or


@register("LOGICAL_NOT", dtypes=BOOL)
class LogicalNot(UnaryKernel):
    """not x."""

    formula = np.logical_not


def _choose(condition: Operand, chosen: Operand, otherwise: Operand) -> Operand:
    return np.where(condition, chosen, otherwise)


@register("SELECT_V2", dtypes=SELECTABLE)
class SelectV2(Kernel):
    """The stored value of `chosen` where the condition holds, and of `otherwise` elsewhere."""

    signature = "condition chosen otherwise"
    typed_by = 1

    def prepare(self) -> Iterable[Loop]:
        condition, *choices = self.inputs
        expect_type(condition, BOOL)
        expect_same_type(*choices, self.output)
        yield Map(_choose, [self.shape_output(), *choices], self.output)

    def shape_output(self) -> View:
        """Set the output's shape, and give the condition in a shape that broadcasts to it."""
        self.output.shape = broadcast_shape(self.inputs)
        return View.of(self.inputs[0])


@register("SELECT", dtypes=SELECTABLE)
class Select(SelectV2):
    """SELECT_V2 without broadcasting, but the condition may be a scalar or pick whole rows."""

    def shape_output(self) -> View:
        condition, chosen, otherwise = self.inputs
        if all(tensor.size == 1 for tensor in self.inputs):
            return super().shape_output()
        expect(chosen.shape == otherwise.shape, f"{chosen} and {otherwise} must have one shape")
        expect(
            condition.shape in (chosen.shape, chosen.shape[:1], ()),
            f"condition {condition} must be a scalar, or match {chosen} or its first axis",
        )
        self.output.shape = chosen.shape
        return View.of(condition).reshape(*condition.shape, *[1] * (chosen.rank - condition.rank))

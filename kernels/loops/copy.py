"""Strided copies."""

from microinterp.kernels.codegen import Operand
from microinterp.kernels.loops.elementwise import Map
from microinterp.kernels.loops.view import View
from microinterp.memory import Tensor


def identity(x: Operand) -> Operand:
    return x


class Copy(Map):
    """A strided copy, which broadcasts its source."""

    def __init__(self, source: Tensor | View, target: Tensor | View) -> None:
        super().__init__(identity, [source], target)

"""Rewrites of a graph's loops that make it quicker or smaller and leave its results as they are."""

from collections.abc import Collection, Sequence

from microinterp.kernels.loops.loop import Loop
from microinterp.memory import Tensor


def optimize(loops: Sequence[Loop], kept: Collection[Tensor]) -> list[Loop]:
    """Equivalent loops. Of the tensors, only `kept` and variables are sure to hold their values."""
    return list(loops)

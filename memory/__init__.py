"""Tensors, their lifetimes, their placement, and the managers that give them memory."""

from microinterp.memory.tensor import Tensor

__all__ = ["Tensor"]

"""Tensors, their lifetimes, their placement, and the managers that give them memory."""

from microinterp.memory.checker import UnsafePlanError, check_plan
from microinterp.memory.lifetimes import Lifetimes, Step, find_lifetimes
from microinterp.memory.managers import ArenaManager, CheckingManager, HeapManager, MemoryManager
from microinterp.memory.placement import Buffer
from microinterp.memory.planner import Overlap, Plan, plan
from microinterp.memory.pool import Pool
from microinterp.memory.tensor import Tensor

__all__ = [
    "ArenaManager",
    "Buffer",
    "CheckingManager",
    "HeapManager",
    "Lifetimes",
    "MemoryManager",
    "Overlap",
    "Plan",
    "Pool",
    "Step",
    "Tensor",
    "UnsafePlanError",
    "check_plan",
    "find_lifetimes",
    "plan",
]

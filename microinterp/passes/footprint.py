"""The bytes alive at each loop, for passes that trade a copy for a longer life."""

import numpy as np

from microinterp.memory import Tensor
from microinterp.passes.dataflow import Dataflow


class Footprint:
    """Follows a dataflow as it is edited, and says what would raise its peak."""

    def __init__(self, flow: Dataflow) -> None:
        self._flow = flow
        self._lives = {tensor: self._life(tensor) for tensor in flow.tensors()}
        changes = [0] * (flow.length + 1)
        for tensor, life in self._lives.items():
            changes[life.start] += tensor.nbytes
            changes[life.stop] -= tensor.nbytes
        self._alive = np.cumsum(changes, dtype=np.float64)
        self._peak = 0
        for position in np.argsort(-self._alive).tolist():
            if self._alive[position] <= self._peak:
                break
            self._peak = max(self._peak, self._alive[position] - self._reused(position))

    def admits(self, host: Tensor, positions: range, freed: int) -> bool:
        """Whether `host` can live through these positions, in place of so many other bytes."""
        growth = host.nbytes - freed
        if growth <= 0 or host.is_variable or host.is_constant:
            return True
        life = self._lives[host]
        added = self._alive[positions.start : life.start], self._alive[life.stop : positions.stop]
        return all(part.max() + growth <= self._peak for part in added if part.size)

    def update(self, *tensors: Tensor) -> None:
        """Take note that these tensors' accesses have changed."""
        for tensor in tensors:
            old, new = self._lives.get(tensor, range(0)), self._life(tensor)
            if old != new:
                self._alive[old.start : old.stop] -= tensor.nbytes
                self._alive[new.start : new.stop] += tensor.nbytes
                self._lives[tensor] = new

    def _reused(self, position: int) -> int:
        """The bytes that the planner saves by running a loop in place."""
        loop = self._flow.loops.get(position)
        inputs = [view.tensor for _, view in loop.in_place()] if loop else []
        ending = (t for t in inputs if self._lives.get(t, range(0)).stop == position + 1)
        return max((tensor.nbytes for tensor in ending), default=0)

    def _life(self, tensor: Tensor) -> range:
        if tensor.is_variable or tensor.is_constant:
            return range(0)
        life = self._flow.lifetime(tensor)
        if not self._flow.escapes(tensor):
            return life
        is_output = self._flow.writes(tensor)
        return range(life.start, self._flow.length) if is_output else range(life.stop)

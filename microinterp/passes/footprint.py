"""The bytes alive at each loop, for passes that trade a copy for a longer life."""

import numpy as np

from microinterp.kernels.loops.copy import Copy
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
        # A copy's share of the peak may go with the copy.
        lasting = [at for at, loop in flow.loops.items() if not isinstance(loop, Copy)]
        self._peak = self._alive[lasting].max(initial=0)

    def admits(self, host: Tensor, positions: range, freed: int, copy_position: int) -> bool:
        """Whether `host` can live through these positions, in place of so many other bytes."""
        growth = host.nbytes - freed
        if growth <= 0 or host.is_variable or host.is_constant:
            return True
        life, limit = self._lives[host], max(self._peak, self._alive[copy_position])
        added = self._alive[positions.start : life.start], self._alive[life.stop : positions.stop]
        return all(part.max() + growth <= limit for part in added if part.size)

    def update(self, *tensors: Tensor) -> None:
        """Take note that these tensors' accesses have changed."""
        for tensor in tensors:
            old, new = self._lives.get(tensor, range(0)), self._life(tensor)
            if old != new:
                self._alive[old.start : old.stop] -= tensor.nbytes
                self._alive[new.start : new.stop] += tensor.nbytes
                self._lives[tensor] = new

    def _life(self, tensor: Tensor) -> range:
        if tensor.is_variable or tensor.is_constant:
            return range(0)
        life = self._flow.lifetime(tensor)
        if not self._flow.escapes(tensor):
            return life
        is_output = self._flow.writes(tensor)
        return range(life.start, self._flow.length) if is_output else range(life.stop)

"""The time of each operator, taken inside whole inferences.

A clock is read between the loops, in native code where they are compiled. So each loop meets the
caches as its neighbours leave them, and no call from Python is counted.
"""

import time
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from microinterp.kernels.codegen import Function
from microinterp.kernels.loops.loop import Engine, Loop, walk
from microinterp.kernels.loops.view import View
from microinterp.measure.macs import count_macs
from microinterp.memory import Tensor
from microinterp.schema import Array, Shape

LEAST_RUNS, MOST_RUNS = 5, 2000

RESOLUTION = 2e-8
"""Work of fewer seconds hides behind the reading of the clock."""


class LayerTime(NamedTuple):
    operator: str
    loops: list[str]
    shape: Shape
    """Of the last result."""

    seconds: float
    macs: int
    bytes: int
    """Read and written, weights included."""

    @property
    def has_rate(self) -> bool:
        return self.macs > 0 and self.seconds > RESOLUTION


class Stamp(Loop):
    """Writes down the time, in ticks of the engine's own clock."""

    def run(self, moment: Array) -> None:
        moment[...] = time.perf_counter_ns()

    def emit(self, code: Function) -> None:
        ticks = code.intrinsic("llvm.readcyclecounter", code.value(0, np.int64))
        code.pointer(self.outputs[0])[0] = ticks


def time_layers(
    loops: Sequence[Loop], engine: Engine, seconds: float, iterations: Mapping[str, int | None]
) -> list[LayerTime]:
    """Time loops that have their memory and inputs, and add them up by operator."""
    by_origin: dict[str, list[tuple[Loop, float]]] = {}
    for loop, spent in zip(loops, _loop_seconds(loops, engine, seconds), strict=True):
        by_origin.setdefault(loop.origin, []).append((loop, spent))
    layers = []
    for origin, timed in by_origin.items():
        own = [loop for loop, _ in timed]
        results = [view.tensor.shape for loop in own for view in loop.outputs]
        layers.append(
            LayerTime(
                origin,
                [type(loop).__name__ for loop in own],
                results[-1] if results else (),
                sum(spent for _, spent in timed),
                count_macs(own, iterations),
                sum(_bytes(view) for loop in walk(own) for view in set(loop.views)),
            )
        )
    return layers


def _loop_seconds(loops: Sequence[Loop], engine: Engine, seconds: float) -> list[float]:
    clock = Tensor.holding(np.zeros(len(loops) + 2, np.int64))
    first, *stamps, last = (Stamp([], [View.of(clock).narrow(0, n, 1)]) for n in range(clock.size))
    # The last two stamps have nothing between them, and so measure what a stamp costs.
    run = engine.prepare([first, *chain(*zip(loops, stamps, strict=True)), last])
    run()
    origin, start, readings = int(clock.data[-1]), time.perf_counter(), list[Array]()
    spent = 0.0
    while len(readings) < LEAST_RUNS or (spent < seconds and len(readings) < MOST_RUNS):
        run()
        spent = time.perf_counter() - start
        readings.append(clock.data.copy())
    tick = spent / max(int(readings[-1][-1]) - origin, 1)
    # A median would be a whole number of ticks, which are coarse on some processors.
    ordered = np.sort(np.diff(readings), axis=0)
    *ticks, overhead = ordered[: 3 * len(ordered) // 4].mean(axis=0).tolist()
    return [max(count - overhead, 0) * tick for count in ticks]


def _bytes(view: View) -> int:
    """An element that a view repeats counts once."""
    return min(view.nbytes, len(view.span))

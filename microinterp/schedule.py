"""Loops as steps for the memory planner, which knows nothing of loops."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from microinterp.deferred import touched
from microinterp.kernels.loops.loop import Loop
from microinterp.memory import Step, Tensor

Overlaps: TypeAlias = Callable[[Loop], Iterable[tuple[Tensor, Tensor, int | None]]]
"""Gives a loop's (output, input, lead) triples, as in `Overlap`."""


def in_place(loop: Loop) -> list[tuple[Tensor, Tensor, int | None]]:
    """The tensors that may start at one address, as their views then do."""
    return [
        (output.tensor, source.tensor, None)
        for output, source in loop.in_place()
        if output.offset * output.dtype.itemsize == source.offset * source.dtype.itemsize
    ]


def schedule(
    loops: Sequence[Loop], inputs: Iterable[Tensor], overlaps: Overlaps = in_place
) -> list[tuple[Loop, Step]]:
    """A step for each loop, leaving out variables. Control flow has one on each side of its bodies.

    A body may run again, so what it takes from before lives until the closing step.
    """
    steps: list[tuple[Loop, Step]] = []
    born = dict.fromkeys(inputs, -1)

    def add(loop: Loop, tensors: Iterable[Tensor]) -> None:
        planned = [tensor for tensor in tensors if not (tensor.is_variable or tensor.is_constant)]
        for tensor in planned:
            born.setdefault(tensor, len(steps))
        pairs = [] if loop.bodies else overlaps(loop)
        steps.append((loop, Step(planned, [p for p in pairs if p[0] in born and p[1] in born])))

    def visit(loop: Loop) -> None:
        start = len(steps)
        add(loop, (view.tensor for view in loop.views))
        if loop.bodies:
            for body in loop.bodies:
                for member in body:
                    visit(member)
            add(loop, (t for t in touched([loop]) if born.get(t, start + 1) <= start))

    for loop in loops:
        visit(loop)
    return steps

"""Removes loops whose results nothing uses."""

from microinterp.kernels.loops.view import View
from microinterp.passes.dataflow import Dataflow, is_fixed


def remove_dead(flow: Dataflow) -> None:
    """Leave the loops that a kept tensor or a variable depends on. One with no outputs checks."""
    for position, loop in reversed(list(flow.loops.items())):
        is_needed = any(_is_used(flow, view, position) for view in loop.outputs)
        if not is_needed and loop.outputs and not is_fixed(loop):
            flow.remove(position)


def _is_used(flow: Dataflow, view: View, position: int) -> bool:
    if flow.escapes(view.tensor):
        return True
    reads = flow.reads(view.tensor)
    if view.is_whole:
        return bool(reads) and reads[-1].position > position
    return flow.reading(view, range(position + 1, flow.length)) != []

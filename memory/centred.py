"""An arena in which each thread keeps writing the same bytes from step to step.

Threads divide a tensor into equal runs. Bytes that pass from one thread's run to another's must
first leave a core's cache, which between distant cores can take longer than the step itself.
Tensors that are centred on one address divide there, and equal ones divide alike throughout.
"""

from bisect import bisect, insort
from collections.abc import Sequence
from itertools import accumulate

from microinterp.memory.lifetimes import Lifetimes
from microinterp.memory.managers import ALIGNMENT, ArenaManager
from microinterp.memory.placement import Buffer
from microinterp.memory.planner import merge_in_place
from microinterp.memory.sizes import aligned

MOST_GROWTH, MOST_CENTRES = 2, 256
"""A graph that would need more than these is planned tightly."""


class CentredArena(ArenaManager):
    """Places tensors that are never live together around a common centre."""

    def layout(self, lifetimes: Lifetimes, room: int) -> tuple[list[int], int]:
        tight, least = super().layout(lifetimes, room)
        slot_of, slots = merge_in_place(lifetimes.buffers, lifetimes.overlaps)
        offsets, size = _centred(slots) or ([], room + 1)
        if size > min(room, MOST_GROWTH * least):
            return tight, least
        return [offsets[slot] for slot in slot_of], size


def _centred(buffers: Sequence[Buffer]) -> tuple[list[int], int] | None:
    """The largest go first, each into the first region that is free for its lifetime."""
    sizes: list[int] = []
    tenancies: list[list[tuple[int, int]]] = []
    homes = [0] * len(buffers)
    for number in sorted(range(len(buffers)), key=lambda number: -buffers[number].size):
        size, first, last = buffers[number]
        free = (n for n, taken in enumerate(tenancies) if _is_free(taken, first, last))
        homes[number] = home = next(free, len(sizes))
        if home == MOST_CENTRES:
            return None
        if home == len(sizes):
            sizes.append(aligned(size, ALIGNMENT))
            tenancies.append([])
        insort(tenancies[home], (first, last))
    *starts, total = accumulate(sizes, initial=0)
    pairs = zip(homes, buffers, strict=True)
    places = (starts[home] + (sizes[home] - buffer.size) // 2 for home, buffer in pairs)
    return [place - place % ALIGNMENT for place in places], total


def _is_free(taken: Sequence[tuple[int, int]], first: int, last: int) -> bool:
    """Whether some steps meet none of the sorted and disjoint (first, last) that are taken."""
    before = bisect(taken, (last + 1,))
    return not before or taken[before - 1][1] < first

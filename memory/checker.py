"""Proof that a plan is safe. It shares no logic with the planner."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence

from microinterp.memory.placement import Buffer
from microinterp.memory.planner import Overlap, Plan
from microinterp.schema import Error


class UnsafePlanError(Error):
    """A plan lets one buffer overwrite another that is still needed."""


def check_plan(
    buffers: Sequence[Buffer], overlaps: Iterable[Overlap], plan: Plan, alignment: int = 1
) -> None:
    """Raise unless all buffers are aligned and inside the arena, and share bytes only by leave."""
    leave = defaultdict(list)
    for output, source, lead in overlaps:
        leave[output, source].append(lead)

    def may_overwrite(output: int, source: int) -> bool:
        distance = plan.offsets[source] - plan.offsets[output]
        return buffers[output].first == buffers[source].last and any(
            distance == 0 if lead is None else distance >= lead for lead in leave[output, source]
        )

    born, dying = defaultdict(list), defaultdict(list)
    for index, (buffer, offset) in enumerate(zip(buffers, plan.offsets, strict=True)):
        if offset % alignment or not 0 <= offset <= plan.size - buffer.size:
            raise UnsafePlanError(f"buffer {index} at {offset} is misaligned or outside the arena")
        if buffer.size:
            born[buffer.first].append((offset, offset + buffer.size, index))
            dying[buffer.last].append((offset, offset + buffer.size, index))

    # Between steps the live ranges are disjoint, so those that a newcomer touches are adjacent.
    live: list[tuple[int, int, int]] = []
    for step in sorted({*born, *dying}):
        newcomers = sorted(born[step])
        for position, (start, stop, index) in enumerate(newcomers):
            first = bisect.bisect_right(live, start, key=lambda entry: entry[1])
            touched = live[first : bisect.bisect_left(live, (stop,))]
            touched += newcomers[position + 1 : bisect.bisect_left(newcomers, (stop,))]
            for *_, other in touched:
                if not (may_overwrite(index, other) or may_overwrite(other, index)):
                    raise UnsafePlanError(f"buffers {other} and {index} collide at step {step}")
        for entry in dying[step]:
            if buffers[entry[2]].first < step:
                del live[bisect.bisect_left(live, entry)]
        for entry in newcomers:
            if buffers[entry[2]].last > step:
                bisect.insort(live, entry)

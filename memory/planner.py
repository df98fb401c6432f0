"""Offsets for buffers that are live over known steps. Integers in, integers out."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from microinterp.memory.placement import Buffer, Leads, best_placement, extent


class Overlap(NamedTuple):
    """Leave for buffer `output` to share bytes with buffer `input`, if that dies as it is born.

    With no `lead` the two may start at the same address. With one, the output may start anywhere
    at least `lead` bytes below the input.
    """

    output: int
    input: int
    lead: int | None = None


class Plan(NamedTuple):
    """Where each buffer goes. No placement needs less than `lower_bound`, met at `peak_step`."""

    offsets: list[int]
    size: int
    lower_bound: int
    peak_step: int


def plan(
    buffers: Sequence[Buffer],
    overlaps: Iterable[Overlap] = (),
    alignment: int = 1,
    *,
    thorough: bool = False,
) -> Plan:
    """Place the buffers at multiples of `alignment`. `thorough` searches longer for a tight fit."""
    usable = [pair for pair in overlaps if _meet(buffers[pair.output], buffers[pair.input])]
    slot_of, slots = merge_in_place(buffers, usable)
    slots = [slot._replace(size=aligned(slot.size, alignment)) for slot in slots]
    leads: Leads = {}
    for pair in usable:
        low, high = slot_of[pair.output], slot_of[pair.input]
        if pair.lead is not None and _meet(slots[low], slots[high]):
            leads[low, high] = min(aligned(max(pair.lead, 0), alignment), slots[low].size)
    demand = _demand(slots, leads)
    lower_bound = max(demand, default=0)
    offsets = best_placement(slots, leads, lower_bound, thorough)
    peak_step = demand.index(lower_bound) if demand else 0
    return Plan([offsets[slot] for slot in slot_of], extent(slots, offsets), lower_bound, peak_step)


def aligned(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


def merge_in_place(
    buffers: Sequence[Buffer], overlaps: Iterable[Overlap]
) -> tuple[list[int], list[Buffer]]:
    """Join each in-place chain into one slot. Gives each buffer's slot, and the slots."""
    sources: dict[int, list[int]] = {}
    for pair in overlaps:
        if pair.lead is None:
            sources.setdefault(pair.output, []).append(pair.input)
    slot_of = [0] * len(buffers)
    slots: list[Buffer] = []
    taken: set[int] = set()
    for index in sorted(range(len(buffers)), key=lambda index: buffers[index].first):
        buffer = buffers[index]
        free = (i for i in sources.get(index, ()) if i not in taken and _meet(buffer, buffers[i]))
        source = next((i for i in free if buffers[i].first < buffer.first), None)
        if source is None:
            slot_of[index] = len(slots)
            slots.append(buffer)
        else:
            taken.add(source)
            slot = slot_of[index] = slot_of[source]
            slots[slot] = Buffer(max(slots[slot].size, buffer.size), slots[slot].first, buffer.last)
    return slot_of, slots


def _meet(output: Buffer, source: Buffer) -> bool:
    return output is not source and output.first == source.last


def _demand(slots: Sequence[Buffer], leads: Leads) -> list[int]:
    """The fewest bytes that hold what is live at each step."""
    changes = [0] * (max((slot.last for slot in slots), default=-2) + 2)
    for size, first, last in slots:
        changes[first] += size
        changes[last + 1] -= size
    demand = list(accumulate(changes))
    for (low, high), lead in leads.items():
        demand[slots[low].first] -= min(slots[low].size - lead, slots[high].size)
    return demand

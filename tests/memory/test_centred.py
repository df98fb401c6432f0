"""The arena for threads is safe, divides its tensors at few addresses, and stays within bounds."""

from hypothesis import given, settings

from microinterp.memory import ArenaManager, Buffer, Lifetimes, Plan, check_plan
from microinterp.memory.centred import CentredArena
from support.strategies import planning_problems

ROOM = 1 << 30


def chain(*sizes):
    return Lifetimes([], [Buffer(size, step, step + 1) for step, size in enumerate(sizes)], [])


@settings(max_examples=150)
@given(planning_problems(most_bytes=2000))
def test_every_layout_is_safe_and_at_most_twice_the_tightest(problem):
    lifetimes = Lifetimes([], *problem)
    offsets, size = CentredArena().layout(lifetimes, ROOM)
    check_plan(*problem, Plan(offsets, size, 0, 0), 64)
    assert size <= 2 * ArenaManager().layout(lifetimes, ROOM)[1]


def test_a_chain_has_three_centres_at_most():
    sizes = 1024, 8192, 2048, 512, 4096, 256
    offsets, _ = CentredArena().layout(chain(*sizes), ROOM)
    assert len({offset + size // 2 for offset, size in zip(offsets, sizes, strict=True)}) <= 3


def test_a_limit_that_only_the_tight_plan_meets_gets_that_plan():
    lifetimes = chain(8192, 128, 4096, 4096)
    tight = ArenaManager().layout(lifetimes, ROOM)
    assert CentredArena().layout(lifetimes, ROOM)[1] > tight[1]
    assert CentredArena().layout(lifetimes, tight[1]) == tight

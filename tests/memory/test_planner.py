"""Plans are safe by the checker's word, and the checker agrees with a byte-by-byte search."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from microinterp.memory import Buffer, Overlap, Plan, UnsafePlanError, check_plan, plan
from support.strategies import planning_problems


def chain(*sizes):
    return [Buffer(size, max(step - 1, 0), step) for step, size in enumerate(sizes)]


def is_safe(buffers, overlaps, offsets):
    def allowed(a, b):
        gap = offsets[b] - offsets[a]
        leads = [lead for output, source, lead in overlaps if (output, source) == (a, b)]
        return any(gap == 0 if lead is None else gap >= lead for lead in leads)

    cells = [
        set(itertools.product(range(at, at + size), range(first, last + 1)))
        for at, (size, first, last) in zip(offsets, buffers, strict=True)
    ]
    pairs = itertools.combinations(range(len(buffers)), 2)
    return all(not cells[a] & cells[b] or allowed(a, b) or allowed(b, a) for a, b in pairs)


@settings(max_examples=150)
@given(planning_problems(), st.sampled_from([1, 4, 64]), st.booleans())
def test_every_plan_is_safe_and_above_its_lower_bound(problem, alignment, thorough):
    layout = plan(*problem, alignment, thorough=thorough)
    check_plan(*problem, layout, alignment)
    assert layout.lower_bound <= layout.size


def test_an_input_that_one_output_takes_over_is_not_overlapped_by_another():
    buffers = [Buffer(40, 0, 1), Buffer(40, 1, 1), Buffer(40, 1, 2)]
    overlaps = [Overlap(1, 0), Overlap(2, 0, 8)]
    assert is_safe(buffers, overlaps, plan(buffers, overlaps).offsets)


@settings(max_examples=300)
@given(planning_problems(most_buffers=5, most_bytes=5, steps=3), st.data())
def test_the_checker_agrees_with_a_search_of_every_byte(problem, data):
    offsets = [data.draw(st.integers(0, 8)) for _ in problem[0]]
    if is_safe(*problem, offsets):
        check_plan(*problem, Plan(offsets, 13, 0, 0))
    else:
        with pytest.raises(UnsafePlanError, match="collide"):
            check_plan(*problem, Plan(offsets, 13, 0, 0))


@pytest.mark.parametrize("offset", [-4, 2, 12])
def test_the_checker_refuses_a_buffer_out_of_place(offset):
    with pytest.raises(UnsafePlanError, match="misaligned or outside"):
        check_plan([Buffer(8, 0, 0)], [], Plan([offset], 16, 0, 0), alignment=4)


@given(st.lists(st.integers(1, 1000), min_size=2, max_size=40))
def test_a_chain_needs_only_its_largest_neighbours(sizes):
    layout = plan(chain(*sizes))
    assert layout.size == layout.lower_bound == max(map(sum, itertools.pairwise(sizes)))


def test_the_peak_step_is_where_most_is_live():
    assert plan(chain(10, 20, 90, 30, 5)).peak_step == 2


def test_an_in_place_chain_takes_one_buffer():
    buffers = [Buffer(64, step, step + 1) for step in range(5)]
    layout = plan(buffers, [Overlap(index + 1, index) for index in range(4)])
    assert layout.size == 64


def test_a_dying_input_goes_to_only_one_output():
    buffers = [Buffer(8, 0, 1), Buffer(8, 1, 2), Buffer(8, 1, 2)]
    assert plan(buffers, [Overlap(1, 0), Overlap(2, 0)]).size == 16


def test_an_input_that_lives_on_is_not_overlapped():
    buffers = [Buffer(8, 0, 2), Buffer(8, 1, 2)]
    assert plan(buffers, [Overlap(1, 0), Overlap(1, 0, lead=2)]).size == 16


def test_outputs_start_their_lead_below_their_inputs():
    layout = plan(chain(100, 100, 100), [Overlap(1, 0, lead=10), Overlap(2, 1, lead=20)])
    assert (layout.offsets, layout.size, layout.lower_bound) == ([30, 20, 0], 130, 120)


def test_nothing_to_place_takes_nothing():
    assert plan([]) == Plan([], 0, 0, 0)


@pytest.mark.parametrize("longest_life", [3, 5000])
def test_ten_thousand_buffers_are_placed_tightly(longest_life, rng):
    sizes, lives = rng.integers(1, 5000, 10_000), rng.integers(1, longest_life, 10_000)
    buffers = [Buffer(int(sizes[step]), step, step + int(lives[step])) for step in range(10_000)]
    layout = plan(buffers, alignment=16)
    check_plan(buffers, [], layout, 16)
    assert layout.size <= 1.2 * layout.lower_bound

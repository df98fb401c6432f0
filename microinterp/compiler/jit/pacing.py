"""Decides, by the clock, whether other threads help.

For a short inference that depends on how far apart the cores are, on what else they are doing and
on how often the caller comes, and each of those can change while a program runs.
"""

from collections.abc import Callable, Sequence
from time import perf_counter

from numpy import median

from microinterp.memory.sizes import ceil_div

TRIAL_RUNS = 7
SETTLED_RUNS = 500

DOUBTFUL_SHARE = 8
"""A first verdict against threads may come of a passing stall, so it holds for fewer runs."""

SURE_SECONDS = 0.002
"""Threads always help an inference that takes this long with them."""


def quicker_of(shared: Callable[[], None], alone: Callable[[], None]) -> Callable[[], None]:
    """A function that calls one of two equivalent ones: mostly whichever was lately quicker.

    An exception may come between any two statements here, and the next call still works.
    """
    with_help: list[float] = []
    without: list[float] = []
    chosen, runs_left, term = shared, 0, 0

    def run() -> None:
        nonlocal chosen, runs_left, term
        if runs_left:
            runs_left -= 1
            chosen()
        elif len(with_help) < TRIAL_RUNS:
            with_help.append(_seconds(shared))
        elif len(without) < TRIAL_RUNS and _may_be_beaten(float(median(with_help)), without):
            without.append(_seconds(alone))
        else:
            better = alone if without and median(without) < median(with_help) else shared
            if better is alone and chosen is shared:
                term = ceil_div(SETTLED_RUNS, DOUBTFUL_SHARE)
            else:
                term = min(2 * term, SETTLED_RUNS) if better is alone else SETTLED_RUNS
            chosen, runs_left = better, term
            del without[:], with_help[:]
            chosen()

    return run


def _may_be_beaten(seconds: float, without: Sequence[float]) -> bool:
    """Whether a time with help leaves it worth timing more runs alone."""
    return seconds < SURE_SECONDS and (len(without) < 3 or min(without) < 1.25 * seconds)


def _seconds(run: Callable[[], None]) -> float:
    start = perf_counter()
    run()
    return perf_counter() - start

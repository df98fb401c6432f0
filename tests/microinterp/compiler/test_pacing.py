"""The choice between running alone and with threads, against a clock that the test moves."""

from collections import Counter

import pytest

from microinterp.compiler.jit import pacing


@pytest.mark.parametrize(
    ("shared", "alone", "winner"), [(50e-6, 90e-6, "shared"), (90e-6, 50e-6, "alone")]
)
def test_the_quicker_way_takes_most_runs(shared, alone, winner, monkeypatch):
    runs = Counter()
    monkeypatch.setattr(
        pacing, "perf_counter", lambda: runs["shared"] * shared + runs["alone"] * alone
    )
    run = pacing.quicker_of(lambda: runs.update(["shared"]), lambda: runs.update(["alone"]))
    for _ in range(2000):
        run()
    assert runs.total() == 2000
    assert runs[winner] > 1950


def test_threads_soon_return_after_a_stall_in_their_trial(monkeypatch):
    runs = Counter()

    def clock():
        return (runs["shared"] * 50 + min(runs["shared"], 7) * 100 + runs["alone"] * 90) * 1e-6

    monkeypatch.setattr(pacing, "perf_counter", clock)
    run = pacing.quicker_of(lambda: runs.update(["shared"]), lambda: runs.update(["alone"]))
    for _ in range(500):
        run()
    assert 7 < runs["alone"] < 100

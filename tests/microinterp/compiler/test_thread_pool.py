"""A worker is steered away from its waker's core, and then has all of its cores back."""

import os
import sys
from queue import SimpleQueue

import pytest

from microinterp.compiler.jit.thread_pool import submit


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux needs the steering")
def test_a_job_may_use_every_core():
    seen = SimpleQueue()
    for _ in range(5):
        submit(lambda: seen.put(os.sched_getaffinity(0)))
        assert seen.get(timeout=30) == os.sched_getaffinity(0)

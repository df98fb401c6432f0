"""The threads that all programs share.

`ThreadPoolExecutor` takes locks in Python code, where Ctrl-C can leave one held for ever. Here
each step is one call into C, and an exception between two steps costs at most a spare thread.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import TypeAlias

Job: TypeAlias = Callable[[], None]


class _Worker(Thread):
    def __init__(self) -> None:
        super().__init__(name="microinterp", daemon=True)
        self.inbox: SimpleQueue[Job] = SimpleQueue()

    def run(self) -> None:
        while True:
            self.inbox.get()()
            _idle.append(self)


_idle: list[_Worker] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def submit(job: Job) -> None:
    """Start a job, which must not raise, on an idle thread or else a new one."""
    try:
        worker = _idle.pop()
    except IndexError:
        (worker := _Worker()).start()
    worker.inbox.put(_elsewhere(worker, job))


if sys.platform == "linux":
    _this_core = ctypes.PyDLL(None).sched_getcpu

    def _elsewhere(worker: Thread, job: Job) -> Job:
        """Bar a thread from this core until it has woken.

        Linux often wakes one beside its waker, most of all in a virtual machine. There it would
        wait for milliseconds, while the caller did the whole inference alone.
        """
        thread = worker.native_id or 0
        try:
            allowed = os.sched_getaffinity(thread)
            os.sched_setaffinity(thread, allowed - {_this_core()})
        except OSError:  # There is no other core, or a sandbox forbids the move.
            return job
        return partial(_run_anywhere, allowed, job)

    def _run_anywhere(allowed: set[int], job: Job) -> None:
        with suppress(OSError):
            os.sched_setaffinity(0, allowed)
        job()

else:

    def _elsewhere(worker: Thread, job: Job) -> Job:
        return job

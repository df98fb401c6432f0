"""A digest of many bytes, which all the cores work on. It is most of a large model's warm start."""

import hashlib
import os
import threading
from collections.abc import Callable
from contextlib import suppress

from microinterp.memory.sizes import ceil_div

CHUNK_BYTES = 1 << 21
MOST_CHUNKS, MOST_THREADS = 8, 4
"""A helper waits for the GIL after each chunk, so there are few of them."""


def core_count() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def digest_of(data: bytes | memoryview) -> bytes:
    """The SHA-256 of each chunk's SHA-256."""
    return start_digest(data)()


def start_digest(data: bytes | memoryview) -> Callable[[], bytes]:
    """Set the other cores to work on `digest_of`, and give a function that finishes it."""
    view, size = memoryview(data), max(CHUNK_BYTES, ceil_div(len(data), MOST_CHUNKS))
    chunks = [view[at : at + size] for at in range(0, len(view), size)]
    digests: dict[int, bytes] = {}
    waiting = iter(range(len(chunks)))

    def work() -> None:
        for number in waiting:
            digests[number] = hashlib.sha256(chunks[number]).digest()

    helpers = []
    with suppress(RuntimeError):  # The process may have no thread to spare.
        for _ in range(min(core_count(), MOST_THREADS, len(chunks) // 2) - 1):
            (helper := threading.Thread(target=work, daemon=True)).start()
            helpers.append(helper)

    def finish() -> bytes:
        work()
        for helper in helpers:
            helper.join()
        return hashlib.sha256(b"".join(digests[number] for number in range(len(chunks)))).digest()

    return finish

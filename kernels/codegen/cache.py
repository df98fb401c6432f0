"""The disk cache of generated code.

Entries hold machine code, so one is used only if this user alone can have written it and its
digest holds. The cache is disposable: any trouble with it counts as a miss.
"""

import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

MAX_BYTES = 1 << 30
"""Past this, the entries that were used longest ago go."""

_SUFFIX = ".microinterp"
_DIGEST_BYTES = 32


def directory() -> Path:
    if chosen := os.environ.get("MICROINTERP_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "microinterp")


def remember(key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gives, from the cache if it is there."""
    data = load(key)
    if data is None:
        store(key, data := make())
    return data


def load(key: str) -> bytes | None:
    """What was stored under `key` by these same sources and libraries."""
    path = _path(key)
    with suppress(OSError), path.open("rb") as file:
        if _is_private(os.fstat(file.fileno())):
            digest, data = file.read(_DIGEST_BYTES), file.read()
            if digest == _digest(path, data):
                with suppress(OSError):
                    os.utime(path)
                return data
    return None


def store(key: str, data: bytes) -> None:
    if len(data) > MAX_BYTES // 2:
        return
    path = _path(key)
    draft = path.with_stem(f"{path.stem}-{os.urandom(8).hex()}")
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.writelines([_digest(path, data), data])
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        _trim(path.parent)


def _path(key: str) -> Path:
    return directory() / (hashlib.sha256(_installation() + key.encode()).hexdigest() + _SUFFIX)


def _digest(path: Path, data: bytes) -> bytes:
    """Covers the name too, so that an entry is worthless under another key."""
    digest = hashlib.sha256(path.name.encode())
    digest.update(data)
    return digest.digest()


def _is_private(status: os.stat_result) -> bool:
    return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _trim(folder: Path) -> None:
    entries = [(e.stat(), e.path) for e in os.scandir(folder) if e.name.endswith(_SUFFIX)]
    room = MAX_BYTES
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        room -= status.st_size
        if room < 0:
            os.unlink(path)


@cache
def _installation() -> bytes:
    """Stands for our sources and the versions of the compilers, without importing those."""
    digest = hashlib.sha256()
    package = sys.modules["microinterp"].__path__[0]
    for folder, subfolders, names in os.walk(package, followlinks=True):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith(".py"):
                digest.update(Path(folder, name).read_bytes())
    for library in ("numba", "llvmlite"):
        if (spec := find_spec(library)) and spec.origin:
            digest.update(Path(spec.origin).with_name("_version.py").read_bytes())
    return digest.digest()

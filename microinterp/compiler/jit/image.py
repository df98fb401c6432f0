"""Code and constants in this process, where equal ones are held once."""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

from microinterp.compiler.jit.executable import ENTRY, Executable
from microinterp.compiler.jit.linker import JitLibrary, link
from microinterp.schema import Array, ExecutionError

SAMPLE_BYTES = 1 << 12
"""So many bytes of some constants, evenly spread, find others that are worth comparing."""

LIBRARY_BYTES = 1 << 18
"""What LLVM holds for each library, besides its code."""

_libraries: WeakValueDictionary[tuple[bytes, ...], JitLibrary] = WeakValueDictionary()
_constants: WeakValueDictionary[tuple[int, bytes], Array] = WeakValueDictionary()


class Image(NamedTuple):
    """What any number of instances can run."""

    entry: int
    constants: Array
    scratch_bytes: int
    failures: Sequence[str]
    is_shared: bool
    held_bytes: int
    """What it added to the process's memory."""
    owner: object
    """What keeps the code mapped."""
    shelves: Sequence[Array] = ()
    key: str | None = None
    """Its name in the cache."""

    @classmethod
    def of(cls, executable: Executable, key: str | None = None) -> "Image":
        code = executable.objects
        library = _libraries.get(code) or _libraries.setdefault(code, link(code, [ENTRY]))
        constants, is_new = _held_once(executable.constants)
        held = LIBRARY_BYTES + 2 * sum(map(len, code)) + is_new * constants.size
        facts = executable.scratch_bytes, executable.failures, executable.is_shared
        return cls(library[ENTRY], constants, *facts, held, library, executable.shelves, key)

    def fail(self, status: int) -> None:
        raise ExecutionError(self.failures[status - 1])


def _held_once(data: Array) -> tuple[Array, bool]:
    """A block of these bytes, and whether none was held before."""
    key = data.size, data[:: data.size // SAMPLE_BYTES | 1].tobytes()
    block = _constants.get(key)
    if block is not None and block.data == data.data:
        return block, False
    _constants[key] = data
    return data, True

"""From object code into this process."""

from collections.abc import Sequence
from typing import Protocol

from microinterp.compiler.processor import IS_X86_LINUX


class JitLibrary(Protocol):
    """Object code mapped into this process, until this object is dropped."""

    def __getitem__(self, name: str) -> int:
        """The address of an exported function."""


def link(objects: Sequence[bytes], exports: list[str]) -> JitLibrary:
    """Loading LLVM would take a fifth of a warm start's time and half of its memory."""
    if IS_X86_LINUX:
        from microinterp.compiler.jit.elf_loader import ElfLibrary

        return ElfLibrary(objects, exports)
    from microinterp.compiler.jit.orc import OrcLibrary

    return OrcLibrary(objects, exports)

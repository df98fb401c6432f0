"""Loads objects through LLVM's own linker, ORC."""

import ctypes
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import llvmlite.binding as llvm

from microinterp.compiler.elf import ElfObject
from microinterp.compiler.llvm import interruptible

_IS_WINDOWS = os.name == "nt"

_WINDOWS_NAMES = {"hypotf": "_hypotf"}
"""Routines that Microsoft's C library exports under another name."""


class OrcLibrary:
    @interruptible()
    def __init__(self, objects: Sequence[bytes], exports: Iterable[str]) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
            for name, address in _windows_imports(code) if _IS_WINDOWS else ():
                builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        self._jit = llvm.create_lljit_compiler(use_jit_link=not _IS_WINDOWS, suppress_errors=True)
        self._library = builder.link(self._jit, "program")

    def __getitem__(self, name: str) -> int:
        return int(self._library[name])


def _windows_imports(code: bytes) -> Iterator[tuple[str, int | None]]:
    """(Name, address) of what an object calls.

    A process holds several C libraries, and LLVM would search whichever was loaded last.
    """
    for name in ElfObject(code).undefined():
        for library in _windows_libraries():
            if routine := getattr(library, _WINDOWS_NAMES.get(name, name), None):
                yield name, ctypes.cast(routine, ctypes.c_void_p).value
                break


@cache
def _windows_libraries() -> list[ctypes.CDLL]:
    """Python's API, the C library, the scheduler's calls, and the stack probe `__chkstk`."""
    return [ctypes.pythonapi, *map(ctypes.CDLL, ("ucrtbase", "kernel32", "ntdll"))]

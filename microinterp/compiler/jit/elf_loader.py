"""Loads position-independent objects on x86-64 Linux, without LLVM."""

import ctypes
import mmap
import os
import struct
from collections.abc import Iterable, Sequence

from microinterp.compiler.elf import ElfObject, Relocation, Section, Symbol
from microinterp.memory.sizes import aligned
from microinterp.schema import LimitError, UnsupportedError

_ABSOLUTE, _RELATIVE, _CALL = 1, 2, 4
_TO_POINTER = 9, 41, 42
"""R_X86_64_64, PC32 and PLT32; then GOTPCREL and its two relaxable forms."""

_STUB = struct.Struct("<Q8s")
"""A routine's address, and then a jump through it, since the routine may lie gigabytes away."""

_JUMP = b"\xff\x25" + struct.pack("<i", -14)

_process = ctypes.CDLL(None, use_errno=True)


def _joined(
    objects: Sequence[bytes],
) -> tuple[list[tuple[Section, ElfObject]], dict[str, Symbol], list[Relocation]]:
    """(Sections, global symbols, relocations), as of one object. Each may use earlier ones."""
    sections: list[tuple[Section, ElfObject]] = []
    known: dict[str, Symbol] = {}
    relocations: list[Relocation] = []
    for elf in map(ElfObject, objects):
        first = len(sections)
        sections += ((section, elf) for section in elf.sections)
        moved = {
            s: s._replace(section=first + s.section) if s.section else known.get(s.name, s)
            for s in elf.symbols
        }
        known |= {s.name: s for s in moved.values() if s.is_global}
        relocations += (
            Relocation(first + home, offset, kind, moved[symbol], addend)
            for home, offset, kind, symbol, addend in elf.relocations()
        )
    return sections, known, relocations


class ElfLibrary:
    """The stubs come first, then code and constants, and then any data on pages of its own."""

    def __init__(self, objects: Sequence[bytes], exports: Iterable[str]) -> None:
        sections, symbols, relocations = _joined(objects)
        far = (r.symbol for r in relocations if r.kind in _TO_POINTER or not r.symbol.section)
        stubs = {symbol: number * _STUB.size for number, symbol in enumerate(dict.fromkeys(far))}
        self._starts, size, ends = dict[int, int](), len(stubs) * _STUB.size, []
        for is_writable in False, True:
            for number, (section, _) in enumerate(sections):
                if section.is_loaded and section.is_writable == is_writable:
                    self._starts[number] = aligned(size, max(section.alignment, 1))
                    size = self._starts[number] + section.size
            ends.append(size := aligned(size, mmap.PAGESIZE))
        try:
            self._memory = memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        except OSError as error:
            raise LimitError(f"the system cannot give {size:,} bytes: {error.strerror}") from None
        self._base = ctypes.addressof(ctypes.c_char.from_buffer(memory))

        for number, start in self._starts.items():
            section, elf = sections[number]
            memory[start : start + section.size] = elf.contents(section)
        for symbol, start in stubs.items():
            _STUB.pack_into(memory, start, self._address(symbol), _JUMP)
        for home, offset, kind, symbol, addend in relocations:
            place = self._starts[home] + offset
            if kind == _ABSOLUTE:
                struct.pack_into("<Q", memory, place, self._address(symbol) + addend)
                continue
            if kind in _TO_POINTER:
                target = stubs[symbol]
            elif kind == _CALL and not symbol.section:
                target = stubs[symbol] + 8
            elif kind in (_CALL, _RELATIVE) and symbol.section:
                target = self._address(symbol) - self._base
            else:
                raise UnsupportedError(f"cannot link {symbol.name!r} by relocation {kind}")
            struct.pack_into("<i", memory, place, target + addend - place)
        self._make_executable(ends[0])
        self._exports = {name: self._address(symbols[name]) for name in exports}

    def __getitem__(self, name: str) -> int:
        return self._exports[name]

    def _address(self, symbol: Symbol) -> int:
        if symbol.section:
            return self._base + self._starts[symbol.section] + symbol.offset
        try:
            return ctypes.c_uint64.from_buffer(_process[symbol.name]).value
        except AttributeError:
            message = f"compiled code calls {symbol.name}, which this process does not have"
            raise UnsupportedError(message) from None

    def _make_executable(self, size: int) -> None:
        span = ctypes.c_void_p(self._base), ctypes.c_size_t(size)
        if _process.mprotect(*span, mmap.PROT_READ | mmap.PROT_EXEC):
            cause = os.strerror(ctypes.get_errno())
            raise UnsupportedError(
                f'the system will not run generated code ({cause}); pass engine="numpy"'
            )

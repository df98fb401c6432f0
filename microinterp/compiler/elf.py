"""Reads the little-endian ELF objects that LLVM writes."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

_SYMBOLS, _RELOCATIONS, _ZEROS, _BARE_RELOCATIONS = 2, 4, 8, 9
_WRITABLE, _LOADED, _EXECUTABLE = 1, 2, 4


class Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int

    @property
    def is_loaded(self) -> bool:
        return bool(self.flags & _LOADED)

    @property
    def is_writable(self) -> bool:
        return bool(self.flags & _WRITABLE)

    @property
    def is_code(self) -> bool:
        return bool(self.flags & _EXECUTABLE)


class Symbol(NamedTuple):
    """`offset` bytes into a section, whose number is 0 where the object lacks the symbol."""

    name: str
    section: int
    offset: int
    size: int
    is_global: bool


class Relocation(NamedTuple):
    """On 32-bit Arm the `addend` is 0, and the real one lies in the bytes to be changed."""

    section: int
    offset: int
    kind: int
    symbol: Symbol
    addend: int


class ElfObject:
    def __init__(self, code: bytes) -> None:
        self._code = code
        self._is_wide = is_wide = code[4] == 2
        start, count = struct.unpack_from("<40xQ12xH" if is_wide else "<32xI12xH", code)
        header = struct.Struct("<4xIQ8xQQIIQ8x" if is_wide else "<4xII4xIIIII4x")
        self._headers = range(start, start + count * header.size, header.size)
        rows = header.iter_unpack(code[start : start + count * header.size])
        self.sections = list(map(Section._make, rows))
        table = next(section for section in self.sections if section.kind == _SYMBOLS)
        names, self.symbols = self.contents(self.sections[table.link]), list[Symbol]()
        row = struct.Struct("<I2xHQQ" if is_wide else "<III2xH")
        for number, (name, *place) in enumerate(row.iter_unpack(self.contents(table))):
            text = names[name : names.index(0, name)].decode()
            section, offset, size = place if is_wide else [place[2], *place[:2]]
            self.symbols.append(Symbol(text, section, offset, size, number >= table.info))

    def contents(self, section: Section) -> bytes:
        if section.kind == _ZEROS:
            return bytes(section.size)
        return self._code[section.offset : section.offset + section.size]

    def without(self, kind: int) -> bytes:
        """The object with each section of a kind made null, so the rest keep their numbers."""
        code, size = bytearray(self._code), self._headers.step
        for start, section in zip(self._headers, self.sections, strict=True):
            if section.kind == kind:
                code[start : start + size] = bytes(size)
        return bytes(code)

    def undefined(self) -> list[str]:
        """The routines that it calls but does not hold."""
        return sorted(name for name, section, *_ in self.symbols if name and not section)

    def relocations(self) -> Iterator[Relocation]:
        """Those of the loaded sections."""
        forms = {_RELOCATIONS: "<QQq" if self._is_wide else "<IIi", _BARE_RELOCATIONS: "<II"}
        for table in self.sections:
            if table.kind in forms and self.sections[table.info].is_loaded:
                for at, both, *addend in struct.iter_unpack(
                    forms[table.kind], self.contents(table)
                ):
                    number, kind = divmod(both, 1 << 32 if self._is_wide else 1 << 8)
                    yield Relocation(table.info, at, kind, self.symbols[number], sum(addend))

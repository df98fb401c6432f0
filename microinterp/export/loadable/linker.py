"""A program as bytes that run wherever they lie, unchanged."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from microinterp.compiler.elf import ElfObject, Symbol
from microinterp.compiler.llvm import object_code, signed_features
from microinterp.compiler.program import Program
from microinterp.export.loadable.families import Family
from microinterp.export.loadable.routines import place_of
from microinterp.export.object_file import module_text
from microinterp.kernels.codegen.ir import Op, Procedure, flattened
from microinterp.memory.sizes import aligned
from microinterp.schema import UnsupportedError

_UNWINDING = 0x70000001
"""The kind of .ARM.exidx, which nothing reads."""


class Linked(NamedTuple):
    image: bytes
    addresses: dict[str, int]
    """Those of the program's entries and of "gate", in the image, ready to be called."""

    routines: dict[str, int]
    """The place in the loader's table of each routine that the code calls."""


def link(program: Program, family: Family) -> Linked:
    """The gate and the stubs come first, then the code, and then the constants."""
    elf = _compile(program, family)
    image, places, stubs = bytearray(family.gate), dict[str, int](), dict[str, int]()
    kept = {n: s for n, s in enumerate(elf.sections) if s.is_loaded and s.kind != _UNWINDING}
    relocations = [each for each in elf.relocations() if each.section in kept]
    for name in sorted({each.symbol.name for each in relocations if not each.symbol.section}):
        if (place := place_of(name, family.table)) is None:
            raise UnsupportedError(
                f"the model calls {name}, which a loader does not offer; "
                "export it without --loadable"
            )
        places[name], stubs[name] = place, len(image)
        image += family.stub(name, place)
    starts = {}
    for number, section in sorted(kept.items(), key=lambda item: not item[1].is_code):
        if section.is_writable and section.size:
            raise UnsupportedError("the model's code has static data; export it without --loadable")
        starts[number] = aligned(len(image), max(section.alignment, 1))
        image += bytes(starts[number] - len(image)) + elf.contents(section)

    def address(symbol: Symbol) -> int:
        return starts[symbol.section] + symbol.offset

    inner = (each for each in relocations if each.symbol.section)
    targets = {starts[r.section] + r.offset: address(r.symbol) + r.addend for r in inner}
    for each in relocations:
        at, name = starts[each.section] + each.offset, each.symbol.name
        if each.symbol.section:
            family.relocate(image, at, each, address(each.symbol) + each.addend, targets)
        else:
            family.call_routine(image, at, each, places[name], stubs[name])
    entries = {s.name: address(s) for s in elf.symbols if s.name in program.exported}
    return Linked(bytes(image), {"gate": family.mode_bit, **entries}, places)


def _compile(program: Program, family: Family) -> ElfObject:
    """A loop that calls nothing keeps the use of every register, as in a linked export.

    Only the object shows which routines LLVM calls, so most models compile twice.
    """
    target, text = program.target, module_text(program)
    reserving = replace(target, features=target.features | {family.reserve})
    attribute = f'"target-features"="{",".join(signed_features(target))}"'
    leaves = {name for name, procedure in program.procedures.items() if _is_leaf(procedure)}

    def freed(head: re.Match[str]) -> str:
        return f"{head[0]} {attribute}" if head[1] in leaves else head[0]

    while True:
        module = re.sub(r"^define [^@]*@(\w+).* nounwind", freed, text, flags=re.MULTILINE)
        elf = ElfObject(object_code(module, reserving, program.libraries, "pic"))
        if not (callers := _calling_routines(elf, leaves)):
            return elf
        leaves -= callers


def _is_leaf(procedure: Procedure) -> bool:
    calls = (each.detail for each in flattened(procedure.body) if each.op is Op.CALL)
    return all(str(callee).startswith("llvm.") for callee in calls)


def _calling_routines(elf: ElfObject, functions: Collection[str]) -> set[str]:
    calls = [(r.section, r.offset) for r in elf.relocations() if not r.symbol.section]
    return {
        name
        for name, section, start, size, _ in elf.symbols
        if name in functions
        # A Thumb function's symbol is odd.
        and any(home == section and 0 <= at - (start & ~1) < size for home, at in calls)
    }

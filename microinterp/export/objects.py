"""A program and its arena's plan, as one relocatable object."""

from collections.abc import Mapping, Sequence

import llvmlite.binding as llvm
import numpy as np

from microinterp.compiler import Caller, Program
from microinterp.compiler.backend import object_code
from microinterp.export.arena import DevicePlan
from microinterp.kernels.codegen import Pointer
from microinterp.kernels.loops.loop import Loop
from microinterp.memory import Tensor

_CONSTANTS = "@constants"
_LOADED_SECTIONS = (b".text", b".rodata", b".srodata", b".ARM.ex", b".data", b"__text", b"__const")


class _ArenaCaller(Caller):
    """Calls loops on the arena at `base`, and on constants in flash."""

    def __init__(self, program: Program, plan: DevicePlan) -> None:
        super().__init__(program)
        self._placements = plan.placements

    def tensor_start(self, tensor: Tensor) -> Pointer:
        return self.base + self._placements[tensor].offset

    def scratch_start(self, loop: Loop) -> Pointer:
        # An empty scratch has no place, and any address serves it.
        return self.base + (self._placements[loop].offset if loop in self._placements else 0)

    def constants_start(self) -> Pointer:
        return Pointer(self, _CONSTANTS, np.dtype(np.uint8))


def compile_object(
    program: Program, plan: DevicePlan, entries: Mapping[str, Sequence[Loop]]
) -> bytes:
    """An object whose only global symbols are `entries`, each a function of the arena."""
    for symbol, loops in entries.items():
        program.add_entry(symbol, loops, lambda: _ArenaCaller(program, plan))
    pool = program.constants
    escaped = (b"\0" + pool.tobytes()).hex("\\")[2:]
    constants = f'{_CONSTANTS} = internal constant [{pool.size} x i8] c"{escaped}"'
    text = f"{constants}, align {pool.alignment}\n{program.text()}"
    is_bare_metal = "-none-" in program.target.triple
    return object_code(text, program.target, program.libraries, not is_bare_metal)


def flash_bytes(code: bytes) -> int:
    """The code and constants that linking an object adds to firmware."""
    sections = llvm.ObjectFileRef.from_data(code).sections()
    return sum(s.size() for s in sections if (s.name() or b"").startswith(_LOADED_SECTIONS))

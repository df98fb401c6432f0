"""Both ways into the process resolve every kind of address that LLVM's objects hold."""

import ctypes
import math

import pytest

from microinterp import UnsupportedError
from microinterp.compiler.jit.elf_loader import ElfLibrary
from microinterp.compiler.jit.orc import OrcLibrary
from microinterp.compiler.llvm import object_code
from microinterp.compiler.processor import IS_X86_LINUX, host_target

pytestmark = pytest.mark.skipif(not IS_X86_LINUX, reason="only there are both available")

MODULE = """
@calls = global i32 0
@factor = global double 3.0
@routines = global [2 x ptr] [ptr @cbrt, ptr @half]
declare double @cbrt(double)
declare double @erf(double)

define double @half(double %x) {
  %y = fmul double %x, 0.3
  ret double %y
}

define double @mixed(double %x) {
  %before = load i32, ptr @calls
  %after = add i32 %before, 1
  store i32 %after, ptr @calls
  %place = getelementptr ptr, ptr @routines, i32 %before
  %routine = load ptr, ptr %place
  %a = call double %routine(double %x)
  %b = call double @erf(double %a)
  %factor = load double, ptr @factor
  %y = fmul double %b, %factor
  ret double %y
}
"""


@pytest.mark.parametrize("linker", [ElfLibrary, OrcLibrary])
def test_constants_data_and_the_c_library_are_reached(linker):
    library = linker([object_code(MODULE, host_target())], ["mixed"])
    mixed = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(library["mixed"])
    assert [mixed(0.125), mixed(2)] == pytest.approx([3 * math.erf(0.5), 3 * math.erf(0.6)])


def test_a_missing_routine_is_named():
    code = object_code(MODULE.replace("@erf", "@no_such_routine"), host_target())
    with pytest.raises(UnsupportedError, match="calls no_such_routine"):
        ElfLibrary([code], ["mixed"])

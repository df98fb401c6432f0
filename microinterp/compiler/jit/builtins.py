"""The native functions that every program on the host shares, and Python builtins over them."""

import ctypes
from collections.abc import Callable, Mapping
from functools import cache

from microinterp.compiler import cache as disk
from microinterp.compiler.host_abi import NO_ARGUMENTS, ONE_ARGUMENT, MethodDef
from microinterp.compiler.jit import cpython, threads
from microinterp.compiler.jit.linker import JitLibrary, link
from microinterp.compiler.processor import host_target
from microinterp.kernels.codegen import Function
from microinterp.kernels.codegen.ir import Procedure
from microinterp.kernels.codegen.print_llvm import print_llvm
from microinterp.schema import Array

_FUNCTIONS = {
    "microinterp_call": cpython.write_call,
    "microinterp_fill": cpython.write_fill,
    "microinterp_batch": cpython.write_batch,
    "microinterp_poll": cpython.write_poll,
    "microinterp_dispatch": threads.write_dispatch,
    "microinterp_serve": threads.write_serve,
    "microinterp_copy": threads.write_copy,
    "microinterp_copy_share": threads.write_copy_share,
}


def native_library(name: str, writers: Mapping[str, Callable[[Function], Procedure]]) -> JitLibrary:
    """Functions that serve any model, compiled once for this installation."""
    target = host_target()

    def build() -> bytes:
        from microinterp.compiler.llvm import object_code

        procedures = {symbol: write(Function(target)) for symbol, write in writers.items()}
        return object_code(print_llvm(procedures, writers, target), target)

    return link([disk.remember(f"{name} {target.key}", build)], list(writers))


@cache
def _runtime() -> JitLibrary:
    return native_library("runtime", _FUNCTIONS)


def function_address(name: str) -> int:
    return _runtime()[f"microinterp_{name}"]


_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.POINTER(MethodDef), ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def builtin(table: Array, fail: Callable[[int], None], *kept: object) -> Callable[[], None]:
    """A Python builtin that runs the table's program, at a fifth of the cost of a ctypes call.

    `fail` must raise. `kept` lives as long as the builtin does.
    """
    method = MethodDef(b"invoke", function_address("call"), NO_ARGUMENTS, None)
    own = (table.ctypes.data, None, fail, table, method, _runtime(), kept)
    function: Callable[[], None] = _new_builtin(method, own, None)
    return function


def filler(target: Array) -> Callable[[object], bool]:
    """A builtin that copies in a dense array of the target's type and shape, or gives False."""
    method = MethodDef(b"fill", function_address("fill"), ONE_ARGUMENT, None)
    own = (target, target.nbytes, method, _runtime())
    function: Callable[[object], bool] = _new_builtin(method, own, None)
    return function

"""The native code that every program on the host shares: calls from Python, batches and threads.

It finds all it needs in a table of 64-bit words, whose layout is `Word`.
"""

import ctypes
from collections.abc import Callable
from enum import IntEnum, auto
from functools import cache

import numpy as np

from microinterp.compiler.backend import Loaded, host_target, object_code
from microinterp.kernels.codegen import Function, Operand, Pointer, Value
from microinterp.kernels.codegen import cache as disk
from microinterp.schema import Array

INTERRUPTED = -1
"""The status that says that a Python exception, such as KeyboardInterrupt, is already set."""

WORK_BETWEEN_POLLS = 1 << 30
"""Bytes and multiply-accumulates between checks for Ctrl-C: some tens of milliseconds."""

IDLE_SPINS = 1 << 14
"""How long a worker waits for more before it sleeps: some tenths of a millisecond."""


class Word(IntEnum):
    ENTRY = 0
    CONSTANTS = auto()
    SCRATCH = auto()
    WORK_LEFT = auto()
    POLL = auto()
    DISPATCH = auto()
    SLOTS = auto()
    THREADS = auto()
    KEEPS_GIL = auto()
    SAMPLES = auto()
    TRANSFERS = auto()
    """Rows of (the address of a batch, of its tensor, the bytes of a sample); inputs come first."""
    INPUT_COUNT = auto()
    TRANSFER_COUNT = auto()
    BLOCKS = auto()
    """From here on, the address of each block that holds tensors."""


class Slot(IntEnum):
    """The words of a worker's mailbox, which has cache lines to itself."""

    STATE = 0
    TASK = auto()
    FIRST = auto()
    LAST = auto()
    STATUS = auto()
    SCRATCH = auto()
    AWAKE = auto()
    SIZE = 16


class ArrayField(IntEnum):
    """The words of a NumPy array, from the end of Python's header. NumPy's ABI fixes them."""

    TYPE = -1
    DATA = 0
    RANK = 1
    SHAPE = 2
    DTYPE = 5
    FLAGS = 6


_C_CONTIGUOUS = 1
_IDLE, _POSTED, _TAKEN = range(3)


def address(word: Value, dtype: type = np.uint8) -> Pointer:
    return Pointer(word.code, word.code.assign(f"inttoptr {word} to ptr"), np.dtype(dtype))


def call_address(function: Value, *arguments: Value | Pointer) -> Value:
    listed = ", ".join(map(str, arguments))
    return function.code.emit(f"call i32 {address(function).name}({listed})", np.int32)


def _table(code: Function) -> Pointer:
    return Pointer(code, "%base", np.dtype(np.int64))


def _python(code: Function, name: str, *arguments: Operand) -> Value:
    """Call a function of Python's C API, with pointers as words."""
    words = (code.value(argument, np.int64) for argument in arguments)
    return code.intrinsic(name, code.value(0, np.int64), *words)


def _call(code: Function) -> None:
    """The body of a builtin whose `self` is (the table's address, None, `fail`, ...)."""
    own = code.emit("ptrtoint ptr %base to i64", np.int64)
    table = address(
        _python(code, "PyLong_AsVoidPtr", _python(code, "PyTuple_GetItem", own, 0)), np.int64
    )
    thread = code.variable(0, np.int64)
    with code.when(table[Word.KEEPS_GIL] == 0):
        thread.value = _python(code, "PyEval_SaveThread")
    status = code.emit(f"call i32 @microinterp_batch({table})", np.int32)
    with code.when(thread.value != 0):
        _python(code, "PyEval_RestoreThread", thread.value)
    result = code.variable(0, np.int64)
    with code.when(status == 0):
        result.value = _python(code, "Py_NewRef", _python(code, "PyTuple_GetItem", own, 1))
    with code.when(status > 0):
        number = _python(code, "PyLong_FromLongLong", status)
        _python(code, "PyObject_CallOneArg", _python(code, "PyTuple_GetItem", own, 2), number)
        _python(code, "Py_DecRef", number)
    code.do(f"ret {result.value}")


def _fill(code: Function) -> None:
    """The body of a builtin whose `self` is (an array, its size in bytes). See `filler`."""
    own = code.emit("ptrtoint ptr %base to i64", np.int64)
    arrays = _python(code, "PyTuple_GetItem", own, 0), code.emit("ptrtoint ptr %x to i64", np.int64)
    target, source = (address(array + object.__basicsize__, np.int64) for array in arrays)
    fits = code.variable(source[ArrayField.TYPE] == target[ArrayField.TYPE])
    rank = target[ArrayField.RANK].astype(np.int32)
    with code.when(fits.value):
        fits.value = (
            (source[ArrayField.DTYPE] == target[ArrayField.DTYPE])
            & (source[ArrayField.RANK].astype(np.int32) == rank)
            & (source[ArrayField.FLAGS] & _C_CONTIGUOUS != 0)
        )
    with code.when(fits.value):
        needed, found = (address(array[ArrayField.SHAPE], np.int64) for array in (target, source))
        for axis in code.range(rank):
            fits.value &= found[axis] == needed[axis]
    with code.when(fits.value):
        size = _python(code, "PyLong_AsSsize_t", _python(code, "PyTuple_GetItem", own, 1))
        ends = address(target[ArrayField.DATA]), address(source[ArrayField.DATA])
        code.intrinsic("llvm.memmove.p0.p0.i64", None, *ends, size, code.value(False, bool))
    code.do(f"ret {_python(code, 'PyBool_FromLong', fits.value)}")


def _batch(code: Function) -> None:
    table = _table(code)

    def transfer(first: Operand, last: Value, sample: Value, inward: bool) -> None:
        for number in code.range(first, last):
            row = address(table[Word.TRANSFERS], np.int64) + 3 * number
            outside, inside = address(row[0]) + sample * row[2], address(row[1])
            target, source = (inside, outside) if inward else (outside, inside)
            target.copy_from(source, row[2])

    for sample in code.range(table[Word.SAMPLES]):
        transfer(0, table[Word.INPUT_COUNT], sample, inward=True)
        status = call_address(table[Word.ENTRY], table)
        code.leave_if(status != 0, status)
        transfer(table[Word.INPUT_COUNT], table[Word.TRANSFER_COUNT], sample, inward=False)


def _poll(code: Function) -> None:
    _table(code)[Word.WORK_LEFT] = WORK_BETWEEN_POLLS
    state = _python(code, "PyGILState_Ensure")
    outcome = _python(code, "PyErr_CheckSignals").astype(np.int32)
    _python(code, "PyGILState_Release", state)
    code.leave_if(outcome != 0, INTERRUPTED)


def _state(slot: Pointer) -> Value:
    return slot.code.emit(f"load atomic i64, {slot} acquire, align 8", np.int64)


def _set_state(slot: Pointer, state: int) -> None:
    slot.code.do(f"store atomic i64 {state}, {slot} release, align 8")


def _pause(code: Function) -> None:
    if code.target.is_x86:
        code.intrinsic("llvm.x86.sse2.pause", None)
    else:
        code.intrinsic("llvm.aarch64.hint", None, code.value(1, np.int32))


def _take_task(slot: Pointer, scratch: Value) -> None:
    """Run the slot's task, unless another thread has got there first."""
    code = slot.code
    swap = code.assign(f"cmpxchg {slot}, i64 {_POSTED}, i64 {_TAKEN} acquire monotonic")
    with code.when(code.emit(f"extractvalue {{i64, i1}} {swap}, 1", bool)):
        share = slot[Slot.FIRST], slot[Slot.LAST]
        slot[Slot.STATUS] = call_address(slot[Slot.TASK], _table(code), address(scratch), *share)
        _set_state(slot, _IDLE)


def _dispatch(code: Function) -> None:
    """Post a share of a task to each slot, then do every share that no worker has taken.

    So a worker that is asleep, descheduled or lost to a fork delays nothing.
    """
    table, task, items = (
        _table(code),
        *(Value(code, n, np.dtype(np.int64)) for n in ("%task", "%items")),
    )
    slots, threads = address(table[Word.SLOTS], np.int64), table[Word.THREADS]
    for thread in code.range(threads):
        slot = slots + thread * int(Slot.SIZE)
        slot[Slot.TASK] = task
        slot[Slot.FIRST] = items * thread // threads
        slot[Slot.LAST] = items * (thread + 1) // threads
        _set_state(slot, _POSTED)
    for thread in code.range(threads):
        _take_task(slots + thread * int(Slot.SIZE), table[Word.SCRATCH])
    status = code.variable(0, np.int64)
    for thread in code.range(threads):
        slot = slots + thread * int(Slot.SIZE)
        with code.repeat(lambda: _state(slot) != _IDLE):  # noqa: B023
            _pause(code)
        status.value = np.maximum(status.value, slot[Slot.STATUS])
    code.leave_if(status.value != 0, status.value)


def _serve(code: Function) -> None:
    slot, patience = Pointer(code, "%slot", np.dtype(np.int64)), code.variable(IDLE_SPINS, np.int64)
    with code.repeat(lambda: patience.value > 0):
        patience.value -= 1
        _pause(code)
        with code.when(_state(slot) == _POSTED):
            _take_task(slot, slot[Slot.SCRATCH])
            patience.value = IDLE_SPINS
    slot[Slot.AWAKE] = 0


_BUILTINS = {"call": _call, "fill": _fill}
_FUNCTIONS = {
    "batch": (_batch, "ptr %base"),
    "poll": (_poll, "ptr %base"),
    "dispatch": (_dispatch, "ptr %base, i64 %task, i64 %items"),
    "serve": (_serve, "ptr %base, ptr %slot"),
}


def _compile() -> bytes:
    target = host_target()
    parts: list[str] = []
    declarations: set[str] = set()
    for name, write in _BUILTINS.items():
        write(code := Function(target))
        body = code.body().removesuffix("ret i32 0")
        parts.append(f"define i64 @microinterp_{name}(ptr %base, ptr %x) {{\n{body}}}")
        declarations |= code.declarations
    for name, (write, parameters) in _FUNCTIONS.items():
        code = Function(target)
        write(code)
        parts.append(code.definition(f"microinterp_{name}", parameters, linkage=""))
        declarations |= code.declarations
    return object_code("\n".join([*declarations, *parts]), target)


@cache
def _runtime() -> Loaded:
    code = disk.remember(f"runtime {host_target().key}", _compile)
    return Loaded([code], [f"microinterp_{name}" for name in (*_BUILTINS, *_FUNCTIONS)])


def function_address(name: str) -> int:
    return _runtime()[f"microinterp_{name}"]


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_NO_ARGUMENTS, _ONE_ARGUMENT = 4, 8
_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.POINTER(_MethodDef), ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def builtin(table: Array, fail: Callable[[int], None], *kept: object) -> Callable[[], None]:
    """A Python builtin that runs the table's program, at a fifth of the cost of a ctypes call.

    `fail` must raise. `kept` lives as long as the builtin does.
    """
    method = _MethodDef(b"invoke", function_address("call"), _NO_ARGUMENTS, None)
    own = (table.ctypes.data, None, fail, table, method, _runtime(), kept)
    function: Callable[[], None] = _new_builtin(method, own, None)
    return function


def filler(target: Array) -> Callable[[object], bool]:
    """A builtin that copies in a dense array of the target's type and shape, or gives False."""
    method = _MethodDef(b"fill", function_address("fill"), _ONE_ARGUMENT, None)
    own = (target, target.nbytes, method, _runtime())
    function: Callable[[object], bool] = _new_builtin(method, own, None)
    return function

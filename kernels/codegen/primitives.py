"""Steps that formulas need and NumPy has no name for. Each takes arrays or values."""

import numpy as np

from microinterp.kernels.codegen.value import Operand, Value, concatenate
from microinterp.schema import Array, ExecutionError


def require(condition: Operand, message: str) -> None:
    """End the inference with `message` unless the condition holds everywhere."""
    if isinstance(condition, Value):
        condition.code.require(condition, message)
    elif not np.all(condition):
        raise ExecutionError(message)


def lookup(table: Array, index: Operand) -> Operand:
    """`table[index]`, for indices that are sure to lie within the table."""
    if not isinstance(index, Value):
        return table.take(index)
    code = index.code
    is_bytewise = table.nbytes == len(table) == 256 and index.dtype == np.uint8
    if is_bytewise and index.lanes > 1 and code.target.avx512 and code.target.has("avx512vbmi"):
        parts = [index[start : start + 64] for start in range(0, index.lanes, 64)]
        return concatenate([_permute_bytes(table, part) for part in parts])
    return code.constant(table).gather(index)


def _permute_bytes(table: Array, index: Value) -> Operand:
    """Look up in registers: a permute covers half of the table, and the top bit picks the half."""
    code, wide = index.code, index.resized(64)
    a, b, c, d = (code.constant(table).load(start, 64) for start in range(0, 256, 64))
    low = code.intrinsic("llvm.x86.avx512.vpermi2var.qi.512", a, a, wide, b)
    high = code.intrinsic("llvm.x86.avx512.vpermi2var.qi.512", a, c, wide, d)
    return np.where(wide < 128, low, high)[: index.lanes]

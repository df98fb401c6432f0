"""Integer steps that processors have instructions for. Each takes arrays or values."""

from collections.abc import Callable

import numpy as np

from microinterp.kernels.codegen.value import Operand, Value, concatenate, unify


def by_register(step: Callable[..., Value], lanes: int, *operands: Value) -> Value:
    """Apply an instruction of exactly `lanes` lanes to vectors of any length."""
    total = operands[0].lanes
    pieces = (
        step(*(operand[start : start + lanes].resized(lanes) for operand in operands))
        for start in range(0, total, lanes)
    )
    return concatenate(list(pieces))[:total]


def leading_zeros(x: Operand) -> Operand:
    """How many zero bits lead an int32 or uint32, as int32."""
    if isinstance(x, Value):
        zero_is_undefined = x.code.value(False, bool)
        return x.code.intrinsic(f"llvm.ctlz.{x.suffix}", x, x, zero_is_undefined).astype(np.int32)
    return 32 - np.frexp(x.astype(np.uint32).astype(np.float64))[1]


def fraction_product(a: Operand, b: Operand) -> Operand:
    """a * b / 2^15 in int16 or a * b / 2^31 in int32, ties upward. They are not both the lowest."""
    bits = 8 * a.dtype.itemsize
    if isinstance(a, Value) and a.lanes > 1:
        code, target = a.code, a.code.target
        name = ""
        if target.is_aarch64:
            name = f"aarch64.neon.sqrdmulh.v{128 // bits}i{bits}"
        elif bits == 16 and target.has("avx2"):
            name = "x86.avx512.pmul.hr.sw.512" if target.avx512 else "x86.avx2.pmul.hr.sw"
        if name:
            return by_register(
                lambda x, y: code.intrinsic(f"llvm.{name}", x, x, y),
                target.vector_bytes // a.dtype.itemsize,
                *unify(a, b, dtype=a.dtype),
            )
    product = a.astype(f"int{2 * bits}") * b
    return ((product + (1 << (bits - 2))) >> (bits - 1)).astype(a.dtype)

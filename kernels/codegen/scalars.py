"""Steps for cores without a vector unit. Arm's DSP instructions work on both halves of a word."""

from typing import Literal

import numpy as np

from microinterp.kernels.codegen.pointer import Pointer
from microinterp.kernels.codegen.target import Target
from microinterp.kernels.codegen.value import Operand, Value
from microinterp.schema import DType


def has_pairs(target: Target) -> bool:
    """Whether one instruction multiplies two pairs of int16. Such cores load unaligned words."""
    return target.has("dsp")


def free_registers(target: Target) -> int:
    """How many registers arithmetic can use freely."""
    if target.triple.startswith("thumbv6m"):
        return 8
    return 14 if target.triple.startswith("thumb") or target.is_x86 else 26


def byte_pairs(word: Value, dtype: DType, addend: int = 0) -> list[Value]:
    """Bytes 0 and 2, then bytes 1 and 3, as pairs of int16 with `addend` added to each."""
    code, sign = word.code, "s" if dtype.kind == "i" else "u"
    bits: Operand = word.view(np.uint32)
    turns = word, (bits >> 8 | bits << 24).view(np.int32)
    if not addend:
        return [code.intrinsic(f"llvm.arm.{sign}xtb16", word, turn) for turn in turns]
    both = code.value(np.array([addend, addend], np.int16).view(np.int32))
    return [code.intrinsic(f"llvm.arm.{sign}xtab16", word, both, turn) for turn in turns]


def pair(low: Value, high: Value) -> Operand:
    """Two int32 values, cut to the halves of one word."""
    return low & 0xFFFF | high << 16


def pair_dot(total: Value, a: Value, b: Value) -> Value:
    """`total`, an int32 or int64, plus the products of two words' lower and upper halves."""
    name = "llvm.arm.smlad" if total.dtype.itemsize == 4 else "llvm.arm.smlald"
    return total.code.intrinsic(name, total, a, b, total)


def multiply_add(total: Value, a: Operand, b: Operand) -> Operand:
    return total + a.astype(total.dtype) * b.astype(total.dtype)


def high_word(a: Operand, b: Operand, addend: Operand, rounding: Literal["down", "up"]) -> Operand:
    """a * b / 2^32 + addend in int32, which wraps. "up" is to the nearest, ties upward."""
    total = a.astype(np.int64) * b + (addend.astype(np.int64) << 32)
    return ((total + (1 << 31) if rounding == "up" else total) >> 32).astype(np.int32)


def copy_run(target: Pointer, source: Pointer, count: int) -> None:
    """Copy a short run upward, by words where the core loads them from any address."""
    per_word = 4 // target.dtype.itemsize if has_pairs(target.code.target) else 0
    words = count // per_word if per_word else 0
    for dtype, first, total in (np.int32, 0, words), (target.dtype, words * per_word, count):
        into, out_of = (target.view(dtype) + first, source.view(dtype) + first)
        for start, size in target.code.blocks(total - first, 8):
            for at in range(size):
                (into + start)[at] = (out_of + start)[at]

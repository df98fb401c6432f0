"""Conversions to and from float16, which LLVM calls and GCC's bare-metal library lacks.

They take and give bits in integer registers, as the helper routines of both ABIs do.
"""

from collections.abc import Callable

import numpy as np

from microinterp.kernels.codegen import Function, Operand, Target, Value

_SIGN, _INFINITY, _QUIET_NAN = 0x8000, 0x7C00, 0x7E00
_FRACTION_BITS, _EXPONENT_BIAS = 10, 15


def half_routines(target: Target) -> str:
    """The IR of the three routines, private to the object."""
    names = ("__aeabi_h2f", "__aeabi_f2h", "__aeabi_d2h")
    if not target.triple.startswith("thumb"):
        names = ("__extendhfsf2", "__truncsfhf2", "__truncdfhf2")
    formulas: list[tuple[Callable[[Operand], Operand], type]] = [
        (widened, np.uint32),
        (narrowed, np.uint32),
        (narrowed, np.uint64),
    ]
    definitions = []
    for name, (formula, dtype) in zip(names, formulas, strict=True):
        code = Function(target)
        bits = Value(code, "%bits", np.dtype(dtype))
        code.leave_if(code.value(True, bool), formula(bits))
        definitions.append(code.definition(name, str(bits)))
    # The calls appear only as machine code is made, so until then the routines look unused.
    kept = f"[3 x ptr] [{', '.join(f'ptr @{name}' for name in names)}]"
    return "\n".join(
        [*definitions, f'@llvm.used = appending global {kept}, section "llvm.metadata"']
    )


def widened(bits: Operand) -> Operand:
    """The bits of the float32 that equals a float16."""
    magnitude = bits & (_SIGN - 1)
    # Moved into place, the exponent has the wrong bias; a product mends that, subnormals included.
    scaled = ((magnitude << 13).view(np.float32) * np.float32(2.0**112)).view(np.uint32)
    return np.where(magnitude < _INFINITY, scaled, scaled | 0x7F80_0000) | (bits & _SIGN) << 16


def narrowed(bits: Operand) -> Operand:
    """The bits of the float16 nearest to a float32 or float64, ties to even."""
    width = 8 * bits.dtype.itemsize
    real = np.dtype(f"float{width}")
    limits = np.finfo(real)

    def bits_of(number: float) -> int:
        return int(np.array(number, real).view(bits.dtype))

    magnitude, dropped = bits & (1 << width - 1) - 1, limits.nmant - _FRACTION_BITS
    # In a sum with this number, the last place is worth float16's least step.
    anchor = 2.0 ** (limits.nmant - 24)
    subnormal = (magnitude.view(real) + anchor).view(bits.dtype) - bits_of(anchor)
    rebased = magnitude - bits_of(2.0**-_EXPONENT_BIAS)
    normal = (rebased + ((1 << dropped - 1) - 1) + (rebased >> dropped & 1)) >> dropped
    finite = np.where(magnitude < bits_of(2.0**-14), subnormal, np.minimum(normal, _INFINITY))
    return np.where(magnitude > bits_of(np.inf), _QUIET_NAN, finite) | bits >> width - 16 & _SIGN

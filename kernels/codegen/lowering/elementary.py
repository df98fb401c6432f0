"""Elementary functions on values in generated code.

The common ones are float32 polynomials that fill a vector and stay within 3 ulp. The rare ones,
and all of float64, call the C library once a lane.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from microinterp.kernels.codegen.lowering.arithmetic import fma
from microinterp.kernels.codegen.lowering.lookup import lookup
from microinterp.kernels.codegen.value import Operand, Value, concatenate, lowers, overloaded
from microinterp.schema import Array

# The first part has trailing zeros, so that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.428606765330187e-06

# Each is a float32, and all are positive so that the sine of -0 keeps its sign.
_PI_PARTS = 3.141592502593994, 1.5099578831723193e-07, 1.078060505991553e-14

# Adding this leaves a small float's nearest integer, biased as an exponent, in the sum's low bits.
_ROUNDER = 1.5 * 2**23 + 127

# Minimax fits, highest power first.
_EXP = (1.3933641e-3, 8.3632003e-3, 4.1666465e-2, 1.6666576e-1, 0.5)  # (e^r - 1 - r) / r^2
_LOG = (0.23915134, 0.28520402, 0.40000570, 0.66666663)  # (2 atanh(s) - 2s) / s^3, in s^2
_SIN = (2.6083160e-6, -1.9810691e-4, 8.3330786e-3, -1.6666660e-1)  # (sin r - r) / r^3, in r^2
_TANH = (0.13169143, -0.33332216)  # (tanh r - r) / r^3 within half a span, in r^2
_EXP2 = (1.32647e-3, 9.67152e-3, 5.550734e-2, 0.24022242, 0.693147)  # (2^r - 1) / r
_COARSE_EXP2 = (5.500874e-2, 0.24221113, 0.69328297)
_DECAY = (-8.29021e-3, 4.1898496e-2, -0.16667642, 0.49999145, -0.9999997)  # (e^-r - 1) / r
_TAIL = (  # log2 of the normal distribution's share above z; it falls steadily to -127 at z = 13
    *(2.387637e-5, -6.894379e-4, 7.823728e-3, -5.3027887e-2),
    *(-0.45904142, -1.1511219, -1.0),
)
_ERF = (  # erf(x) / x up to 1, in x^2
    *(7.87587508e-5, -8.01686429e-4, 5.18908742e-3, -2.6854212e-2),
    *(0.112835947, -0.376126267, 1.12837917),
)
_ERFC = (  # log(1 - erf(x)) from 1 to 4
    *(1.65403703e-4, -2.73568933e-3, 2.09660012e-2, -0.101236046),
    *(-0.640353278, -1.12572765, -6.84315935e-4),
)

_SPANS, _SPAN = 32, 0.177  # Where tables are free, that share is a cubic in each span, and then 0.
_TANH_SPAN = 19 / 64
_TANH_POINTS = np.tanh(np.arange(_SPANS) * _TANH_SPAN).astype(np.float32)


def _polynomial(x: Operand, coefficients: Sequence[Operand]) -> Operand:
    """Horner's rule, with the highest power's coefficient first."""
    total, *others = coefficients
    for coefficient in others:
        total = fma(x, total, coefficient)
    return total


def logistic(x: Operand) -> Operand:
    """1 / (1 + e^-x), of an array or a value."""
    if not (isinstance(x, Value) and x.dtype == np.float32 and _fuses(x)):
        return 1 / (1 + np.exp(-x))
    # At the lower bound the power of two is infinite, which gives 0.
    x = np.clip(x, -88.7, 20.0)
    shifted = fma(x, -1 / math.log(2), _ROUNDER)
    r = fma(shifted - _ROUNDER, math.log(2), x)
    return 1 / fma(_polynomial(r, (*_DECAY, 1.0)), _power_of_two(shifted), 1.0)


def _fuses(x: Value) -> bool:
    """Whether `fma` is sure to round once."""
    return x.code.target.has("fma")


def gelu(x: Operand) -> Operand:
    """x times the normal distribution's share below x, of an array or a value.

    That is max(x, 0) less a dip, which is the same on both sides and is found to within 3e-7.
    """
    if isinstance(x, Value) and x.dtype == np.float32 and x.code.isa.permutes_tables(x.code):
        distance = np.minimum(abs(x), (_SPANS - 1) * _SPAN)
        index = fma(distance, 1 / _SPAN, 2.0**23).view(np.int32) & _SPANS - 1
        share = _polynomial(distance, [lookup(table, index) for table in _tail_cubics()])
        return fma(-distance, share, np.maximum(0.0, x))
    distance = np.minimum(abs(x), 13.0)
    return fma(-distance, _fall_by_halves(_polynomial(distance, _TAIL)), np.maximum(0.0, x))


@cache
def _tail_cubics() -> list[Array]:
    """For each power, its factor in the normal distribution's share above z, span by span."""
    nodes, cubics = np.cos(np.pi * np.arange(1, 8, 2) / 8) / 2, np.zeros((4, _SPANS), np.float32)
    for span in range(_SPANS - 1):
        z = _SPAN * (span + nodes if span else nodes / 2 + 0.25)
        rest = np.array([math.erfc(each * math.sqrt(0.5)) / 2 for each in z])
        # Each lower power makes up for the rounding of those above it.
        for power in range(3, -1, -1):
            cubics[3 - power, span] = np.polyfit(z, rest, power)[0]
            rest -= cubics[3 - power, span] * z**power
    return list(cubics)


def erf(x: Operand) -> Operand:
    """The error function, of an array or a value."""
    if x.dtype == np.float64:
        is_compiled = isinstance(x, Value)
        return _from_library("erf", x) if is_compiled else np.vectorize(math.erf, "d")(x)
    size = np.minimum(abs(x), 4.0)
    near, far = size * _polynomial(size * size, _ERF), 1 - decay(_polynomial(size, _ERFC))
    return np.copysign(np.where(size >= 1, far, near), x)


def _fall_by_halves(x: Operand) -> Operand:
    """2^x for x from -127 to 0, where the first gives 0."""
    if not isinstance(x, Value):
        return np.exp2(x) * (x > -126.5)
    shifted = x + _ROUNDER
    r, scale = x - (shifted - _ROUNDER), _power_of_two(shifted)
    return _polynomial(r, (*_EXP2, 1.0)) * scale


def _in_float32(function: np.ufunc) -> Callable[[Callable[[Value], Operand]], None]:
    """Declare the float32 form of a NumPy function."""

    def declare(formula: Callable[[Value], Operand]) -> None:
        @lowers(function)
        def lowering(x: Value) -> Operand:
            if x.dtype == np.float64:
                return _from_library(function.__name__, x)
            return formula(x)

    return declare


def _from_library(name: str, x: Value, *others: Value) -> Operand:
    name += "f" if x.dtype == np.float32 else ""
    arguments = ([value[lane] for value in (x, *others)] for lane in range(x.lanes))
    return concatenate([x.code.intrinsic(name, each[0], *each) for each in arguments])


lowers(np.arctan2)(partial(overloaded, "atan2"))


def _split_exponential(x: Operand, is_fine: bool = True) -> tuple[Operand, Operand]:
    """n + _ROUNDER and f, for the whole n and small f with e^x = 2^n * (1 + f).

    Without `is_fine`, f saves a step and is off by up to n ulp.
    """
    shifted = fma(x, 1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x)) if is_fine else fma(n, -math.log(2), x)
    return shifted, fma(r * r, _polynomial(r, _EXP), r)


def _power_of_two(shifted: Operand) -> Operand:
    """2^n, given n + _ROUNDER."""
    return (shifted.view(np.int32) << 23).view(np.float32)


@_in_float32(np.exp)
def _exp(x: Value) -> Operand:
    shifted, f = _split_exponential(np.clip(x, -104.0, 89.0))
    # In two steps, since 2^n alone may lie outside the normal floats.
    half = fma(shifted - _ROUNDER, 0.5, _ROUNDER)
    first = _power_of_two(half)
    return fma(f, first, first) * _power_of_two(shifted - (half - _ROUNDER))


def decay(x: Operand) -> Operand:
    """e^x in float32 for x <= 0, of an array or a value. Compiled code gives 0 below e^-87.7."""
    if not isinstance(x, Value):
        return np.exp(x)
    shifted, f = _split_exponential(np.maximum(-88.0, x))
    scale = _power_of_two(shifted)
    return fma(f, scale, scale)


def rough_decay(x: Operand, is_coarse: bool = False) -> Operand:
    """`decay` in two thirds of the multiplications, within 3e-7 + 1e-7 |x| of its value.

    A coarse one takes half of them, and is off by 1e-4 more.
    """
    if not isinstance(x, Value):
        return np.exp(x)
    x = np.maximum(-127 * math.log(2), x)
    shifted = fma(x, 1 / math.log(2), _ROUNDER)
    r = fma(x, 1 / math.log(2), _ROUNDER - shifted)
    return _polynomial(r, (*(_COARSE_EXP2 if is_coarse else _EXP2), 1.0)) * _power_of_two(shifted)


@_in_float32(np.expm1)
def _expm1(x: Value) -> Operand:
    shifted, f = _split_exponential(np.clip(x, -18.0, 89.0))
    half = _power_of_two(shifted - 1)
    return np.copysign(2 * fma(f, half, half - 0.5), x)


def decay_minus_one(x: Operand) -> Operand:
    """e^x - 1 for x <= 0, of an array or a value. It is cheaper than `np.expm1`."""
    if not (isinstance(x, Value) and x.dtype == np.float32):
        return np.expm1(x)
    shifted, f = _split_exponential(np.maximum(-18.0, x), is_fine=False)
    scale = _power_of_two(shifted)
    return fma(f, scale, scale - 1)


@_in_float32(np.tanh)
def _tanh(x: Value) -> Operand:
    if x.code.isa.permutes_tables(x.code):
        # The addition formula, from the nearest of some tabulated points.
        size = np.minimum(abs(x), (_SPANS - 1) * _TANH_SPAN)
        shifted = fma(size, 1 / _TANH_SPAN, 2.0**23)
        r = fma(shifted - 2.0**23, -_TANH_SPAN, size)
        coarse = lookup(_TANH_POINTS, shifted.view(np.int32) & _SPANS - 1)
        fine = fma(r * r * r, _polynomial(r * r, _TANH), r)
        return np.copysign((coarse + fine) / fma(coarse, fine, 1.0), x)
    fallen = decay_minus_one(-abs(x + x))
    return np.copysign(fallen / (fallen + 2), x)


@_in_float32(np.log)
def _log(x: Value) -> Operand:
    is_subnormal = x < 2.0**-126
    # The mantissa lies between the square roots of 1/2 and 2.
    root_half = np.float32(math.sqrt(0.5)).view(np.int32)
    bits = np.where(is_subnormal, x * 2.0**23, x).view(np.int32) - root_half
    n = ((bits >> 23) - np.where(is_subnormal, np.int32(23), 0)).astype(np.float32)
    mantissa = ((bits & 0x7FFFFF) + root_half).view(np.float32)
    f = mantissa - 1
    s = f / (mantissa + 1)
    near_one = fma(s, fma(s * s, _polynomial(s * s, _LOG), -f), f)
    result = fma(n, _LN2_HIGH, fma(n, _LN2_LOW, near_one))
    edge = np.where(x == 0, -math.inf, np.where(x < 0, math.nan, x))
    return np.where((x > 0) & (x < math.inf), result, edge)


def _sine(name: str, half_turns: float, x: Value) -> Operand:
    """sin(x + half_turns * pi). Far angles go to the library."""
    if x.lanes == 1:
        return _from_library(name, x)
    r = x if _fuses(x) else x.astype(np.float64)
    rounder = 1.5 * 2.0 ** np.finfo(r.dtype).nmant
    if half_turns:
        shifted = fma(r, 1 / math.pi, half_turns) + rounder
    else:
        shifted = fma(r, 1 / math.pi, rounder)
    n = shifted - rounder - half_turns
    for part in _PI_PARTS:
        r = fma(n, -part, r)
    r = r.astype(np.float32)
    sine = r * fma(r * r, _polynomial(r * r, _SIN), 1.0)
    sign = shifted.view(f"i{shifted.dtype.itemsize}").astype(np.int32) << 31
    result = x.code.variable((sine.view(np.int32) ^ sign).view(np.float32))
    with x.code.when(~x.code.isa.all_lanes(~(abs(x) > 2.0**16))):
        result.value = _from_library(name, x)
    return result.value


_in_float32(np.sin)(partial(_sine, "sin", 0.0))
_in_float32(np.cos)(partial(_sine, "cos", 0.5))


@lowers(np.hypot)
def _hypot(a: Value, b: Value) -> Operand:
    if a.dtype == np.float64 or a.lanes == 1:
        return _from_library("hypot", a, b)
    # The squares of float32 values neither overflow nor vanish in float64.
    x, y = a.astype(np.float64), b.astype(np.float64)
    length = np.sqrt(fma(x, x, y * y)).astype(a.dtype)
    return np.where((abs(a) == math.inf) | (abs(b) == math.inf), math.inf, length)

"""SOFTMAX and LOG_SOFTMAX. "Qn" means n integer bits after the sign."""

import math
from functools import cache, cached_property

import numpy as np

from microinterp.kernels.codegen import Operand, lookup
from microinterp.kernels.codegen.lowering.elementary import decay, rough_decay
from microinterp.kernels.codegen.lowering.integers import (
    fraction_product,
    leading_zeros,
    shift_right,
)
from microinterp.kernels.kernel import (
    BYTES,
    FLOAT32,
    FLOATS,
    QUANTIZED,
    Match,
    expect,
    expect_same_type,
    register,
)
from microinterp.kernels.loops.reduction.normalize import RowRule
from microinterp.kernels.numerics.fixed_math import (
    exp_on_negatives,
    one_over_one_plus,
    reciprocal,
)
from microinterp.kernels.numerics.int16_tables import interpolate, sampled
from microinterp.kernels.numerics.rounding import (
    Multiplier,
    clamp,
    scale_double,
    shift_away,
    shift_saturating,
)
from microinterp.kernels.ops.reduction.normalization import RowKernel, integer_sum, narrowed
from microinterp.memory import Tensor
from microinterp.schema import Array, DType

GAP_BITS, SUM_BITS = 5, 12
"""The integer bits of an 8-bit input's gap to its row's maximum, and of the sum of exponentials."""


@register("SOFTMAX", dtypes=FLOATS | QUANTIZED)
class Softmax(RowKernel):
    """exp(beta * x) over its sum along the last axis. 8-bit inputs may give int16."""

    beta: float = 1.0

    def rule(self, source: Tensor) -> RowRule:
        output = self.output
        if not (source.dtype in BYTES and output.dtype == np.int16):
            expect_same_type(source, output)
        if source.dtype.kind == "f":
            return _FloatSoftmax(self.beta)
        expect(0 <= self.beta < math.inf, f"beta {self.beta} must be finite and not negative")
        if source.dtype == np.int16:
            self.expect_output(2.0**-15, 0)
            return _Int16Softmax(source, self.beta, self.match)
        if output.dtype == np.int8:
            self.expect_output(2.0**-8, -128)
        return _ByteSoftmax(source, self.beta, output.dtype)


@register("LOG_SOFTMAX", dtypes=FLOAT32 | BYTES)
class LogSoftmax(RowKernel):
    """The logarithm of the softmax along the last axis."""

    def rule(self, source: Tensor) -> RowRule:
        expect_same_type(source, self.output)
        if source.dtype.kind == "f":
            return _FloatLogSoftmax()
        self.expect_output(1 / 16, int(np.iinfo(source.dtype).max))
        return _ByteLogSoftmax(source, 1.0, source.dtype)


class _FloatSoftmax(RowRule):
    finishes_terms = True

    def __init__(self, beta: float) -> None:
        self.beta, self.gives_weights = beta, beta >= 2**-20

    def gap(self, x: Operand, peak: Operand) -> Operand:
        return x.astype(np.float32, copy=False) - peak.astype(np.float32)

    def term(self, x: Operand) -> Operand:
        if self.beta < 0:
            return np.exp(x * self.beta)
        return decay(x if self.beta == 1 else x * self.beta)

    def weight(self, x: Operand, is_coarse: bool = False) -> Operand:
        return rough_decay(x if self.beta == 1 else x * self.beta, is_coarse)

    def factors(self, total: Operand) -> tuple[Operand, ...]:
        return (1 / total,)

    def finish(self, x: Operand, *factors: Operand) -> Operand:
        return x * factors[0]


class _FloatLogSoftmax(RowRule):
    def term(self, x: Operand) -> Operand:
        return decay(x)

    def factors(self, total: Operand) -> tuple[Operand, ...]:
        return (np.log(total),)

    def finish(self, x: Operand, *factors: Operand) -> Operand:
        return x - factors[0]


class _ByteExponentials(RowRule):
    """A byte lies 0 to 255 steps below its row's maximum, so exponentials are a table."""

    def __init__(self, source: Tensor, beta: float, output: DType) -> None:
        self.step, self.limits = source.scale * float(np.float32(beta)), np.iinfo(output)
        point = 31 - SUM_BITS
        self.total = integer_sum(source, point)._replace(
            term=lambda exponential: ((exponential >> SUM_BITS - 1) + 1) >> 1
        )

    @cached_property
    def real_gaps(self) -> Array:
        """Each gap in Q5, as far as those that the peers count."""
        point = 31 - GAP_BITS
        # The factor reaches 2^31, which is more than a multiplier is meant for.
        mantissa, exponent = Multiplier.of(min(self.step * 2**point, 2**31 - 1) / 4)
        counted = min(int(math.ldexp(2**GAP_BITS - 1, point - exponent - 2)), 255) + 1
        gaps = -np.arange(counted, dtype=np.int32)
        real: Array = scale_double(gaps, Multiplier(mantissa, exponent + 2))
        return real

    @cached_property
    def exponentials(self) -> Array:
        return np.pad(exp_on_negatives(self.real_gaps, GAP_BITS), (0, 256 - len(self.real_gaps)))

    def gap(self, x: Operand, peak: Operand) -> Operand:
        return peak.astype(np.uint8) - x.astype(np.uint8)

    def term(self, x: Operand) -> Operand:
        return lookup(self.exponentials, x)


class _ByteSoftmax(_ByteExponentials):
    finishes_terms = True

    def factors(self, total: Operand) -> tuple[Operand, ...]:
        total, excess = narrowed(total)
        share, shift = reciprocal(total, SUM_BITS)
        # A shift of 32 leaves nothing, and one more is taken in `finish`.
        return share, np.minimum(shift + excess + 30 - self.limits.bits, 31)

    def finish(self, x: Operand, *factors: Operand) -> Operand:
        share, shift = factors
        steps = (shift_right(fraction_product(x, share), shift) + 1) >> 1
        return np.minimum(steps + self.limits.min, self.limits.max)


class _ByteLogSoftmax(_ByteExponentials):
    REACH = 1 << 30
    """16 in Q5: a gap or a logarithm this large saturates the output, and their sum still fits."""

    @cached_property
    def logits(self) -> Array:
        near = np.maximum(self.real_gaps, -self.REACH)
        return np.pad(near, (0, 256 - len(near)), constant_values=-self.REACH)

    def factors(self, total: Operand) -> tuple[Operand, ...]:
        return (np.minimum(_logarithm(*narrowed(total)), self.REACH >> 1) << 1,)

    def finish(self, x: Operand, *factors: Operand) -> Operand:
        steps = shift_away(lookup(self.logits, x) - factors[0], 31 - GAP_BITS - 4)
        return clamp(steps + self.limits.max, self.limits.min, self.limits.max)


def _logarithm(x: Operand, doublings: Operand) -> Operand:
    """ln(x * 2^doublings) in Q6, for x >= 1 in Q12.

    With x = r * 2^(n + 1/4) and n a multiple of 1/2, r is near c = 2^(-1/4), and ln(r / c) is a
    ratio of polynomials in q = 2 * (r - c).
    """
    times, root = fraction_product, 2**0.25
    half_root, c, ln2, cubic, square, constant, linear = (
        round(real * 2**31)
        for real in (
            root**-2,
            1 / root,
            math.log(2),
            root * 11 / 240,
            root / 20,
            2 / root - root,
            root / 4,
        )
    )
    zeros, more_zeros = leading_zeros(x), leading_zeros(times(x, half_root))
    normal = x << (zeros - 1)
    raised = shift_saturating(times(normal, half_root), 1)
    r = np.where(more_zeros > zeros, raised, np.minimum(raised, normal))
    quarters = 4 * (SUM_BITS + doublings) + np.maximum(1 - 4 * zeros, 3 - 4 * more_zeros)
    middle, q = (r >> 1) + (c + 1) // 2, 2 * (r - c)
    q_squared = times(q, q)
    above = times(q, r) + times(times(q, q_squared), cubic)
    below = times(middle, q + constant + times(q_squared, square)) + times(q, linear)
    return times(quarters << 23, ln2) + times(shift_away(above, 6), one_over_one_plus(below))


@cache
def _int16_tables(match: Match) -> tuple[Array, Array]:
    """exp over -10 to 0, and 1 / (1 + x) over 0 to 1, both in Q0."""
    precision, result = np.float32 if match == "micro" else np.float64, (2 / 65535, 0)

    def exp(x: Array) -> Array:
        return np.exp(x, dtype=np.float64).astype(precision)

    return (
        sampled(exp, (10 / 65535, 32767), result, precision),
        sampled(lambda x: 1 / (1 + x), (1 / 65535, -32768), result, precision),
    )


class _Int16Softmax(RowRule):
    finishes_terms = True

    def __init__(self, source: Tensor, beta: float, match: Match) -> None:
        step = source.scale * float(np.float32(beta))
        if match == "litert":
            step = float(np.float32(step))
        self.multiplier = Multiplier.of(step / (10 / 65535))
        self.total, self.match = integer_sum(source, 15), match

    def gap(self, x: Operand, peak: Operand) -> Operand:
        return x.astype(np.int32) - peak.astype(np.int32)

    def term(self, x: Operand) -> Operand:
        place = np.maximum(scale_double(x, self.multiplier), -65535) + 32767
        return interpolate(_int16_tables(self.match)[0], place)

    def factors(self, total: Operand) -> tuple[Operand, ...]:
        total, excess = narrowed(total)
        zeros = leading_zeros(total)
        one_to_two = ((total << (zeros - 1) >> 13) + 1) >> 1
        share = interpolate(_int16_tables(self.match)[1], np.minimum(one_to_two - (3 << 15), 32767))
        return share.astype(np.int32), np.minimum(31 - zeros + excess, 31)

    def finish(self, x: Operand, *factors: Operand) -> Operand:
        share, shift = factors
        return clamp((x.astype(np.int32) * share + (1 << shift - 1)) >> shift, 0, 32767)

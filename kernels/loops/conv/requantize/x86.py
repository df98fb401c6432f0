"""On AVX2 and AVX-512, a sum becomes a byte in one multiply-add, with no conversion either side.

The integers from 2^23 to 2^24 are neighbouring floats. So a sum that starts from the bits of one of
them, its *lift*, is a float already. Likewise a result in that range has its integer in its low
bits. A byte takes only 255 steps, so a narrow wedge of lines gives the same ones as the reference,
and nearly always one of them has a float32 slope. Its offset needs a fine fraction, which the
addend cannot hold. But of the millions of lifts, some give that fraction when times the slope.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from microinterp.kernels.codegen import Operand, Value, overloaded
from microinterp.kernels.loops.conv.requantize.proof import Line, parts_of, prove, thresholds
from microinterp.kernels.loops.conv.requantize.reference import Rescale
from microinterp.kernels.loops.conv.requantize.requantizer import Requantizer, Rescaling
from microinterp.kernels.numerics.rounding import clamp
from microinterp.schema import Array

FIRST, FIRST_BITS = 1 << 23, 0x4B000000
MIDDLE, MIDDLE_BITS = 3 << 22, 0x4B400000
"""The float that stands for a result of zero."""

_SLOPE_NUDGES = sorted(range(-24, 25), key=abs)
_TRIALS, _MOST_TRIALS = 256, 1 << 14


class FmaTerms(NamedTuple):
    """For each channel: (sum + lift) as a float's bits, times the slope, plus the addend."""

    lift: Array
    addend: Array


def one_fma(job: Rescaling) -> Requantizer | None:
    """The reference rounds negative sums along a line of their own, so this may take two sides."""
    stage, low, high = job.stage, job.low, job.high
    has_steps = stage.dtype.itemsize == 1 and stage.rises and stage.low < stage.high
    if not (job.target.has("avx2", "fma") and has_steps and job.bound < 1 << 31):
        return None
    if len(stage.factors) == 1:
        low, high = low.min(keepdims=True), high.max(keepdims=True)
    ranges = [(low, high)]
    if not stage.is_rectified:
        ranges = [(np.clip(0, low, high), high), (low, np.clip(-1, low, high))]
    if (found := _proved(stage, ranges)) is None:
        return None
    slope, sides, reach = found
    lift, *lifts_below = (side.lift.astype(np.int64) for side in sides)
    addends = [side.addend + stage.zero_point for side in sides]
    tables = [table.astype(np.float32) for table in (slope, *addends)]
    for below in lifts_below:
        pivot = np.clip(0, low, high + 1) + lift
        tables += [pivot.astype(np.int32), (below - lift).astype(np.int32)]

    def narrow(results: Sequence[Value]) -> Operand:
        if reach + abs(stage.zero_point) < 1 << 15:
            outputs = results[0].code.isa.low_bytes(results, stage.dtype)
        else:
            outputs = results[0].code.isa.narrow([x - MIDDLE_BITS for x in results], 0, stage.dtype)
        return clamp(outputs, stage.low, stage.high)

    return Requantizer(tables, _multiply_add, lift, narrow)


def _multiply_add(x: Operand, slope: Value, addend: Operand, *below: Value) -> Value:
    if below:
        other_addend, pivot, further = below
        is_negative = x < pivot
        x = np.where(is_negative, x + further, x)
        addend = np.where(is_negative, other_addend, addend)
    return overloaded("fma", x.view(np.float32), slope, addend).view(np.int32)


def _proved(
    stage: Rescale, ranges: list[tuple[Array, Array]]
) -> tuple[Array, list[FmaTerms], float] | None:
    """Each channel's slope, its terms for each range, and the largest magnitude of a result."""
    slopes, terms, reach = [], [], 0.0
    for part in parts_of(stage):
        few, own = stage.narrowed(part), [(low[part], high[part]) for low, high in ranges]
        if (found := _search(few, own)) is None:
            return None
        slope, sides = found
        for side, ends in zip(sides, own, strict=True):
            reach = max(reach, _proved_reach(few, slope, side, *ends))
        if reach >= 1 << 22:
            return None
        slopes.append(slope)
        terms.append(sides)
    return np.concatenate(slopes), [FmaTerms(*side) for side in np.concatenate(terms, -1)], reach


def _proved_reach(stage: Rescale, slope: Array, side: FmaTerms, low: Array, high: Array) -> float:
    """The largest magnitude of a result for these sums, or infinity unless all are exact."""

    def result(sums: Array) -> Operand:
        """Exact, since float64 holds the product, and the rest wherever it is near."""
        bits = np.clip(sums + side.lift, 0, 0x7F000000).astype(np.int32)
        return np.rint(bits.view(np.float32) * slope + (side.addend - MIDDLE))

    is_finite = np.all((low + side.lift > 1 << 23) & (high + side.lift < 0x7F000000))
    is_exact = is_finite and prove(stage, result, low, high).all()
    return np.abs(result(np.stack([low, high]))).max() if is_exact else np.inf


class _Steps(NamedTuple):
    """On one side: the sums that matter, and those among them on either side of each level."""

    first: Array
    last: Array
    reaching: Array
    missing: Array

    @classmethod
    def of(cls, steps: Array, low: Array, high: Array) -> "_Steps":
        """The last two are counted from `first`. Where there is no such sum, they are infinite."""
        first, last = np.clip(steps[0] - 1, low, high), np.clip(steps[-1], low, high)
        reaching = np.where(steps <= last, np.maximum(steps - first, 0), np.inf)
        missing = np.where(steps > first, np.minimum(steps - 1, last) - first, -np.inf)
        return cls(first, last, reaching, missing)


def _search(
    stage: Rescale, ranges: list[tuple[Array, Array]]
) -> tuple[Array, list[FmaTerms]] | None:
    levels = np.arange(stage.low + 1, stage.high + 1)[:, None] - stage.zero_point
    steps = thresholds(stage, levels)[0].astype(np.float64)
    low, high = ranges[-1][0], ranges[0][1]
    # A channel with one value, such as a dead one, has no slope.
    least, most = (levels[0] - 1.0 + (steps <= end).sum(axis=0) for end in (low, high))
    slope, todo = np.zeros(len(least)), np.flatnonzero(least < most)
    sides = [FmaTerms(FIRST_BITS - low, MIDDLE + least) for _ in ranges]
    bounds = [_Steps.of(steps, *ends) for ends in ranges]
    nearest = np.broadcast_to(Line.of(stage).slope, slope.shape).astype(np.float32).view(np.int32)
    for nudge in _SLOPE_NUDGES:
        slope[todo] = np.maximum(nearest[todo] + nudge, 1 << 23).view(np.float32)
        is_solved = np.ones(len(todo), bool)
        for side, bound in zip(sides, bounds, strict=True):
            own = _Steps(*(part[..., todo] for part in bound))
            side.lift[todo], side.addend[todo] = _fitted(slope[todo], levels, own)
            is_solved &= ~np.isnan(side.lift[todo])
        todo = todo[~is_solved]
        if not todo.size:
            return slope, sides
    return None


def _fitted(slope: Array, levels: Array, steps: _Steps) -> FmaTerms:
    """A lift and addend for each slope, or NaN."""
    # A line rounds to the right steps if its value at the first sum lies between these.
    least = (levels - 0.5 - slope * steps.reaching).max(axis=0)
    most = (levels - 0.5 - slope * steps.missing).min(axis=0)
    least = np.where(np.isinf(least), most - 1, least)
    # Each whole number that the addend may take off has one start that comes closest.
    first_whole, room = np.ceil(FIRST * slope - least), 2 * FIRST - (steps.last - steps.first)
    start, whole = np.full((2, len(slope)), np.nan)
    todo = np.flatnonzero(least < most)
    for done in range(0, _MOST_TRIALS, _TRIALS):
        if not todo.size:
            break
        wholes = first_whole[todo] + np.arange(done, done + _TRIALS)[:, None]
        starts = np.floor((wholes + least[todo]) / slope[todo]) + 1
        has_room = starts <= room[todo]
        fits = has_room & (starts * slope[todo] - wholes < most[todo])
        best = fits.argmax(axis=0), np.arange(len(todo))
        start[todo], whole[todo] = np.where(fits[best], starts[best], np.nan), wholes[best]
        todo = todo[~fits[best] & has_room[-1]]
    addend = MIDDLE - whole
    start[np.abs(addend) > 2 * FIRST] = np.nan
    return FmaTerms(start - FIRST + FIRST_BITS - steps.first, addend)

"""The proof that a cheaper rescaling equals the reference one, which every form must pass."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np

from microinterp.kernels.codegen import Operand
from microinterp.kernels.loops.conv.requantize.reference import Rescale
from microinterp.schema import Array

_NUDGES = (0, 1, -1, 2, -2, 4, -4, 8, -8)
_LOWEST, _HIGHEST = 2 - (1 << 31), (1 << 31) - 2

CHANNELS_AT_ONCE = 128
"""The steps of so many channels stay in the cache."""


class Line(NamedTuple):
    """Each channel's floor(x * slope + offset), with `borrow` less for a negative x."""

    slope: Operand
    offset: Operand = 0.5
    borrow: Operand = 0.0

    @classmethod
    def shifted(cls, factor: Operand, addend: Operand, borrow: Operand, bits: Operand) -> Self:
        """(x * factor + addend - borrow * (x < 0)) >> bits. float64 holds each term exactly."""
        unit = np.ldexp(1.0, -bits)
        return cls(factor * unit, addend * unit, borrow * unit)

    @classmethod
    def of(cls, stage: Rescale) -> Self:
        """The reference's own. One that rounds in float64 only keeps close to it."""
        if stage.rounding == "float64":
            return cls(stage.factors)
        mantissa, exponent = stage.multiplier
        if stage.rounding == "short":
            return cls(np.ldexp(stage.multiplier.short_mantissa, exponent - 15))
        # The first rounding adds half of a unit that the second shifts down, with ties away.
        unit = np.where(exponent < 0, np.ldexp(1.0, exponent), 0)
        return cls(np.ldexp(mantissa, exponent - 31), 0.5 + unit / 2, unit)

    def is_zero(self, reach: Operand) -> Operand:
        rise = self.slope * reach
        return (self.offset + rise < 1) & (self.offset - self.borrow - rise > 0)


def prove(
    stage: Rescale,
    candidate: Line | Callable[[Array], Array],
    low: Operand = _LOWEST,
    high: Operand = _HIGHEST,
) -> Array:
    """For each factor, whether the candidate gives `stage.scaled` of every sum from low to high.

    A line must be the reference's, which takes no time and holds for outputs of any width. Any
    other candidate must rise with the sum, as the reference does. An 8-bit output rises 255 times
    at most, so the two are equal everywhere if they agree on both sides of each of those steps.
    """
    if isinstance(candidate, Line):
        own, reach = Line.of(stage), np.maximum(-low, high)
        same = (candidate.slope == own.slope) & (candidate.offset == own.offset)
        same &= (candidate.borrow == own.borrow) | stage.is_rectified & (candidate.borrow >= 0)
        if not same.all():
            same |= candidate.is_zero(reach) & own.is_zero(reach)
        return np.asarray(same & (stage.rises and stage.rounding != "float64"))
    if stage.dtype.itemsize > 1 or not stage.rises:
        return np.zeros(len(stage.factors), bool)
    levels = np.arange(stage.low + 1, stage.high + 1)[:, None] - stage.zero_point
    steps, holds = thresholds(stage, levels)
    for side in steps - 1, steps:
        sums = np.clip(side, low, high)
        found = candidate(sums)
        holds &= np.where(sums >= steps, found >= levels, found < levels).all(axis=0)
    return holds


def parts_of(stage: Rescale) -> Iterator[slice]:
    """Its factors, a few at a time."""
    starts = range(0, len(stage.factors), CHANNELS_AT_ONCE)
    return (slice(start, start + CHANNELS_AT_ONCE) for start in starts)


def proved_fraction(
    stage: Rescale, left: Array, right: Array, bound: int, bits: int
) -> Array | None:
    """Fractions of 2^bits with which one rounding in integers steps exactly where float64 does."""
    nearest = np.floor(np.ldexp(stage.factors, bits + right - left)).astype(np.int64) + 1
    fractions, channels = nearest.copy(), np.arange(len(nearest))

    def candidate(sums: Array) -> Operand:
        high = sums * fractions[todo] >> bits - left[todo]
        return high + (1 << right[todo] - 1) >> right[todo]

    for part in parts_of(stage):
        todo = channels[part]
        for nudge in _NUDGES:
            fractions[todo] = np.clip(nearest[todo] + nudge, 1 << bits - 1, (1 << bits) - 1)
            todo = todo[~prove(stage.narrowed(todo), candidate, -bound, bound)]
            if not todo.size:
                break
        else:
            return None
    return np.asarray(fractions)


def thresholds(stage: Rescale, levels: Array) -> tuple[Array, Array]:
    """The least sum that reaches each level, within int32, and the factors for which that holds."""
    slope, offset, borrow = Line.of(stage)
    with np.errstate(divide="ignore", invalid="ignore"):
        crossing = (levels - np.where(levels > 0, offset, offset - borrow)) / slope
    sums: Array = np.clip(np.ceil(np.nan_to_num(crossing)), _LOWEST, _HIGHEST).astype(np.int32)
    for _ in range(2):
        is_low = (stage.scaled(sums, *stage.tables) < levels) & (sums < _HIGHEST)
        is_high = (stage.scaled(sums - 1, *stage.tables) >= levels) & (sums > _LOWEST)
        if (found := ~(is_low | is_high).any(axis=0)).all():
            break
        sums = sums + is_low - is_high
    return sums, found

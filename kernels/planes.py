"""The quantised sum of two bytes as two products and a shift.

The peers round three times in 64 bits, but all that shows is on which side of each half step a sum
falls. Nearly always some plane, (a * A + b * B + C) >> s in int32, parts all 65,536 sums likewise.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np

from microinterp.kernels.codegen import Operand
from microinterp.kernels.fixed_point import clamp
from microinterp.kernels.loops.elementwise import Formula
from microinterp.kernels.tabulated import every_value
from microinterp.schema import Array

NUDGES = (0, 1, -1, 2, -2, 3, -3)
"""What to try adding to the nearest A and B."""


def planes(slopes: Sequence[float], zero_points: Sequence[int], table: Array) -> Iterator[Formula]:
    """Planes that agree with the table on the sums that lie nearest to a half step.

    `slopes` are the output steps for a step of each input. `zero_points` has the output's last.
    """
    values = every_value(table.dtype).astype(np.int64)
    u, v = np.broadcast_arrays(values[:, None] - zero_points[0], values - zero_points[1])
    level = u * slopes[0] + v * slopes[1] + (zero_points[2] + 0.5)
    bits = 30 - int(np.log2(np.abs(level).max() + 2))
    if bits < 16:
        return
    edge, bounds = np.rint(level).astype(np.int64), (int(table.min()), int(table.max()))
    close = (np.abs(level - edge) < 2.0 ** (12 - bits)) & (edge > bounds[0]) & (edge <= bounds[1])
    u, v, edge, is_above = u[close], v[close], edge[close], table[close] >= edge[close]
    middle = (2 * zero_points[2] + 1) << (bits - 1)
    # Exact ties go away from zero, which takes one more step: negative sums lose a unit.
    for has_ties, *nudges in product((False, True), NUDGES, NUDGES):
        a, b = (round(slope * 2**bits) + n for slope, n in zip(slopes, nudges, strict=True))
        total = u * a + v * b
        needed = (edge << bits) - total + (has_ties & (total < 0))
        least = needed[is_above].max(initial=middle - (1 << 12))
        most = needed[~is_above].min(initial=middle + (1 << 12)) - 1
        if least <= most:
            origin = _wrapped(-zero_points[0] * a - zero_points[1] * b)
            offset = int(clamp(middle, least, most))
            yield partial(_plane, a, b, origin, has_ties, offset, bits, bounds)


def _wrapped(number: int) -> int:
    return (number + 2**31) % 2**32 - 2**31


def _plane(
    a: int,
    b: int,
    origin: int,
    has_ties: bool,
    offset: int,
    bits: int,
    bounds: tuple[int, int],
    x: Operand,
    y: Operand,
) -> Operand:
    total = x.astype(np.int32) * a + y.astype(np.int32) * b + origin
    if has_ties:
        total = total + (total >> 31)
    return clamp((total + offset) >> bits, *bounds).astype(x.dtype)

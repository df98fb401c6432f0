"""Fetches the next layer's weights while this one computes, or in a large layer the next panel.

Constants lie in the order of their use, so the next layer's follow this one's. Between inferences
other work often drives them out to main memory, and waiting for them then costs a tenth of a
product's time. The requests are spread over the whole layer, since a burst stalls the core.
"""

import math
from typing import Self

import numpy as np

from microinterp.kernels.codegen import Pointer

LINE_BYTES = 64

FEWEST_BYTES, MOST_BYTES = 16 << 10, 640 << 10
"""Fewer are not worth asking for, and more would crowd the second-level cache."""

BYTES_PER_PRODUCT = 2
"""What memory can deliver during one multiplication of vectors."""


class Lookahead:
    """A cursor that moves from `start` by `pace` bytes for each multiplication of vectors."""

    def __init__(self, start: Pointer, pace: float) -> None:
        self._cursor, self._pace = start.code.variable(start), pace

    @classmethod
    def past(cls, weights: Pointer, count: int, uses: int) -> Self | None:
        """For a layer that multiplies by each of its `count` packed weights so often in all."""
        target, size = weights.code.target, count * weights.dtype.itemsize
        products = size // target.vector_bytes * uses / target.threads
        # A layer that uses each weight only a few times is waiting for its own.
        if not (target.has_prefetch and FEWEST_BYTES <= size <= BYTES_PER_PRODUCT * products):
            return None
        pace = min(min(4 * size, MOST_BYTES) / products, BYTES_PER_PRODUCT)
        return cls(weights.view(np.uint8) + size, pace)

    @classmethod
    def of_panel(cls, start: Pointer, uses: int) -> Self | None:
        """For the panel at `start`, while each weight of the one before it is used so often."""
        target = start.code.target
        pace = target.vector_bytes / uses
        is_in_time = pace <= 2 * BYTES_PER_PRODUCT
        return cls(start.view(np.uint8), pace) if target.has_prefetch and is_in_time else None

    def advance(self, products: int) -> None:
        place, distance = self._cursor.value, math.ceil(self._pace * products)
        for at in range(0, distance, LINE_BYTES):
            place.code.isa.prefetch(place + at)
        self._cursor.value = place + distance

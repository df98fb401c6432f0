"""Attention in int16, two products to a lane, for results that are about to be rounded to int8.

Each key and each value has a scale of its own, and so has each query. A value's scale goes into
its weight, and a query's weights are rounded by the largest in their stretch. So a key that has no
weight costs the others no precision, however large it is.
"""

from collections.abc import Sequence

import numpy as np

from microinterp.kernels.codegen import Function, Operand, Pointer, Value, Variable, fma
from microinterp.kernels.loops.attention.base import WeightedValues
from microinterp.kernels.loops.attention.query_blocks import STRETCH, QueryBlocks
from microinterp.kernels.loops.reduction.row_quantization import WHOLE, QuantizeRows
from microinterp.kernels.loops.view import View
from microinterp.memory import Tensor

MOST_KEY, MOST_QUERY, MOST_VALUE = (1 << 13) - 1, (1 << 15) - 1, (1 << 11) - 1
MOST_WEIGHT = (1 << 31) // (STRETCH * MOST_VALUE) - 1

TINY = np.finfo(np.float32).tiny


class ShortRows(QuantizeRows):
    """Rounds the last axis to int16 about zero, with `most` for its largest magnitude."""

    def __init__(self, x: View, most: int) -> None:
        super().__init__(x, len(x.shape) - 1)
        self.outputs, self.most = (View.of(Tensor(np.int16, x.shape)), *self.outputs[1:]), most

    def parameters(self, low: Operand, high: Operand) -> tuple[Operand, Operand, Operand]:
        scale = np.maximum(-low, high) * np.float32(1 / self.most) + TINY
        return scale, 1 / scale, low * 0

    def quantized(self, x: Operand, inverse: Operand, zero: Operand) -> Operand:
        return _rounded(x, inverse).astype(np.int16)


class ShortAttention(WeightedValues):
    """Keys and values are pairs of int16, seen as int32: along the depth, and along the keys.

    The last two inputs are their scales, with the extras' axes. It has no NumPy form.
    """

    @property
    def extras(self) -> tuple[View, ...]:
        return self.inputs[3:-2]

    def emit(self, code: Function) -> None:
        ShortBlocks(code, self).emit()


class ShortBlocks(QueryBlocks):
    """A pair of rows in scratch becomes one row of words, at half the index."""

    together, is_coarse = 2, True

    def _attend(self, keys: Pointer, values: Pointer, others: Sequence[Pointer]) -> None:
        *extras, self.key_scales, self.value_scales = others
        peaks, totals = self._variables(0), self._variables(0)
        for index in self.code.range(self.depth):
            for peak, total, x in zip(peaks, totals, self._load(self.queries, index), strict=True):
                peak.value, total.value = _larger(peak.value, np.abs(x)), total.value + np.abs(x)
        # The sum of a query's magnitudes bounds its products. Rounding adds up to half the depth.
        most_total = (1 << 31) // MOST_KEY - self.depth
        self.query_scales = [
            np.maximum(peak.value * (1 / MOST_QUERY), total.value * (1 / most_total)) + TINY
            for peak, total in zip(peaks, totals, strict=True)
        ]
        self._pair(self.queries, self.depth // 2, self.query_scales)
        super()._attend(keys, values, extras)

    def _pair(self, rows: Pointer, count: Operand, scales: Sequence[Value]) -> None:
        inverses = [1 / scale for scale in scales]
        for index in self.code.range(count):
            lows, highs = (map(_rounded, self._load(rows, 2 * index + n), inverses) for n in (0, 1))
            words = [low & 0xFFFF | high << 16 for low, high in zip(lows, highs, strict=True)]
            self._store(rows, index, [word.view(np.float32) for word in words])

    def _real_scores(self, sums: Sequence[Variable], key: Operand) -> list[Value]:
        pairs, key_scale = zip(sums, self.query_scales, strict=True), self.key_scales[key]
        return [total.value.astype(np.float32) * scale * key_scale for total, scale in pairs]

    def _exponentiate(
        self, first: Operand, count: Operand, peaks: Sequence[Variable], totals: Sequence[Variable]
    ) -> None:
        largest = self._variables(0)
        for number, (peak, total, most) in enumerate(zip(peaks, totals, largest, strict=True)):
            for index, place, term in self._terms(number, count, peak, total):
                place.store(0, weight := term * self.value_scales[self._key(first + index)])
                most.value = _larger(most.value, weight)
        self._store(self.scores, count, [self.code.value(0, np.float32, self.lanes)] * self.vectors)
        self.weight_scales = [most.value * (1 / MOST_WEIGHT) + TINY for most in largest]
        self._pair(self.scores, (count + 1) >> 1, self.weight_scales)

    def _starting(self, row: Operand, shrinks: Sequence[Operand]) -> list[Variable]:
        return self._variables(0, np.int32)

    def _ended(
        self, row: Operand, sums: Sequence[Variable], shrinks: Sequence[Operand]
    ) -> list[Operand]:
        parts = zip(sums, self.weight_scales, self._load(self.results, row), shrinks, strict=True)
        return [
            fma(total.value.astype(np.float32), scale, earlier * shrink)
            for total, scale, earlier, shrink in parts
        ]

    def _added(self, total: Value, vector: Value, number: Value) -> Operand:
        return self.code.isa.dot(total, vector.view(np.int16), number.view(np.int16))


def _rounded(x: Operand, inverse: Operand) -> Operand:
    """x * inverse, in the low half of an int32."""
    return fma(x, inverse, np.float32(WHOLE)).view(np.int32)


def _larger(a: Operand, b: Operand) -> Operand:
    """Of two magnitudes. A NaN wins."""
    return np.maximum(a.view(np.uint32), b.view(np.uint32)).view(np.float32)

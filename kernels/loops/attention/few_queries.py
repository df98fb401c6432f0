"""Attention for few queries, as in decoding. It stops after the last key that is open."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from microinterp.kernels.codegen import Function, Operand, Pointer, Value, fma, fold
from microinterp.kernels.loops.attention.base import (
    CLOSED,
    OPEN,
    PEAK,
    WeightedValues,
    load_apart,
    store_apart,
)
from microinterp.kernels.loops.nest import offset
from microinterp.kernels.loops.view import dense_strides
from microinterp.memory.sizes import ceil_power, floor_power

Blocks: TypeAlias = Callable[[int], Iterator[tuple[Operand, int]]]
"""Covers an axis, as `Function.blocks` does, with blocks of a given size."""

Matrix: TypeAlias = tuple[Pointer, int, int]
"""Its first element, and the strides of its rows and columns."""

Vectors: TypeAlias = tuple[Sequence[Pointer], int]
"""Their first elements, and their stride."""

LARGEST_TEAM = 4
"""So many queries that have the same keys, as grouped heads do, share each reading of them."""

UNROLLED = 4
"""The columns in one pass of a product's loop."""


class FewQueries:
    """Writes one attention into a function. Lanes run along whichever axis is dense."""

    def __init__(self, code: Function, loop: WeightedValues) -> None:
        self.code, self.loop, self.lanes = code, loop, code.target.lanes
        self.sums = 8 if self.lanes == 1 and code.target.float_registers > 16 else 4
        """The most registers that a query's product adds to side by side."""
        self.keys, rows = loop.inputs[1].shape[-2], loop.outputs[0].shape[:-1]
        self.strides = [
            (*view.strides[:-2], 0) if number in (1, 2) else view.strides[:-1]
            for number, view in enumerate(loop.views)
        ]
        """How each view moves along the axes that count queries."""
        self.team, self.axis = max(
            (size, axis)
            for axis, extent in enumerate(rows)
            for size in range(1, 2 if code.target.is_ram_scarce else LARGEST_TEAM + 1)
            if not (extent % size or self.strides[1][axis] or self.strides[2][axis])
        )
        self.scores = [code.scratch(np.float32, self.keys) for _ in range(self.team)]
        self.end = code.variable(self.keys, code.target.index_type)
        """Past the keys that matter: all of them, or a multiple of every size of block."""

    def emit(self) -> None:
        code, loop, rule = self.code, self.loop, self.loop.rule
        (query_view, key_view, value_view), (y_view,) = loop.inputs[:3], loop.outputs
        depths, widths = (partial(code.blocks, view.shape[-1]) for view in (key_view, value_view))
        for team in self._teams():
            if loop.mask:
                self.end.value = 0
                for extras in team if any(s[self.axis] for s in self.strides[3:-1]) else team[:1]:
                    self._extend(extras[3:-1])
            matrix = team[0][1], key_view.strides[-2], key_view.strides[-1]
            queries = [own[0] for own in team], query_view.strides[-1]
            for member, start, sums in self._product(matrix, queries, self._open_blocks, depths):
                self.scores[member].store(start, sums)
            pairs = zip(self.scores, team, strict=True)
            factors = [rule.factors(self._exponentiate(row, own[3:-1])) for row, own in pairs]
            matrix = team[0][2], value_view.strides[-1], value_view.strides[-2]
            terms, step = (self.scores, 1), y_view.strides[-1]
            for member, start, sums in self._product(matrix, terms, widths, self._open_blocks):
                y = team[member][-1] + start * step
                store_apart(y, step, rule.finish(sums, *factors[member]))

    def _teams(self) -> Iterator[list[list[Pointer]]]:
        """For each query of a team, where it starts in each view."""
        code, loop, axis = self.code, self.loop, self.axis
        counts = list(loop.outputs[0].shape[:-1])
        counts[axis] //= self.team
        for item in code.share(math.prod(counts), loop.macs / self.lanes):
            steps = zip(dense_strides(counts), counts, strict=True)
            place = [item // step % count for step, count in steps]
            place[axis] = place[axis] * self.team
            pairs = zip(loop.views, self.strides, strict=True)
            firsts = [(code.pointer(view) + offset(place, own), own[axis]) for view, own in pairs]
            yield [[first + n * step for first, step in firsts] for n in range(self.team)]

    def _open_blocks(self, size: int) -> Iterator[tuple[Operand, int]]:
        code, whole = self.code, self.keys - self.keys % size
        for start in code.range(0, np.minimum(self.end.value, whole), size) if whole else ():
            yield start, size
        if whole < self.keys:
            with code.when(self.end.value > whole):
                yield whole, self.keys - whole

    def _extras_at(self, firsts: Sequence[Pointer], start: Operand, count: int) -> list[Value]:
        pairs = zip(firsts, (view.strides[-1] for view in self.loop.extras), strict=True)
        return [load_apart(first + start * step, step, count) for first, step in pairs]

    def _extend(self, extras: Sequence[Pointer]) -> None:
        code, lanes, mask = self.code, self.lanes, self.loop.mask
        assert mask
        highest = PEAK.start(code, lanes)
        for start, size in code.blocks(self.keys, self.sums * lanes):
            is_closed = code.value(True, bool, lanes)
            for at in range(0, size, lanes):
                own = self._extras_at(extras, start + at, min(lanes, size - at))
                highest.value = PEAK.include(highest.value, self.loop.baseline(own))
                is_closed &= ~(~(mask(*own) <= CLOSED)).resized(lanes)
            with code.when(~fold(np.logical_and, is_closed)):
                self.end.value = np.maximum(self.end.value, start + size)
        # A query with no open key spreads its weight over the closed ones.
        with code.when(fold(PEAK.join, highest.value) < OPEN):
            self.end.value = self.keys

    def _exponentiate(self, scores: Pointer, extras: Sequence[Pointer]) -> Operand:
        """Turn sums of products into the softmax's terms, and give their total."""
        loop, rule = self.loop, self.loop.rule
        peaks, totals = PEAK.start(self.code, self.lanes), rule.total.start(self.code, self.lanes)
        for start, count in self._open_blocks(self.lanes):
            scaled = scores.load(start, count) * loop.scale
            adjusted = loop.adjust(scaled, *self._extras_at(extras, start, count))
            scores.store(start, adjusted)
            peaks.value = PEAK.include(peaks.value, adjusted)
        peak = fold(PEAK.join, peaks.value)
        for start, count in self._open_blocks(self.lanes):
            terms = rule.weight(rule.gap(scores.load(start, count), peak))
            scores.store(start, terms)
            totals.value = rule.total.include(totals.value, terms)
        return fold(np.add, totals.value)

    def _product(
        self, matrix: Matrix, vectors: Vectors, rows: Blocks, columns: Blocks
    ) -> Iterator[tuple[int, Operand, Value]]:
        """A matrix times each of the team's vectors, as (which vector, first row, some sums)."""
        is_by_columns = matrix[1] == 1 or self.lanes == 1
        return (self._by_columns if is_by_columns else self._by_rows)(
            matrix, vectors, rows, columns
        )

    def _by_columns(
        self, matrix: Matrix, vectors: Vectors, rows: Blocks, columns: Blocks
    ) -> Iterator[tuple[int, Operand, Value]]:
        code, lanes, (corner, down, across), (firsts, step) = self.code, self.lanes, matrix, vectors
        room = floor_power(code.target.vector_registers * 3 // 4 // self.team)
        for start, count in rows(min(self.sums, room) * lanes):
            places = range(0, count, lanes)
            ways = max(UNROLLED // (len(places) * self.team), 1)
            sums = {
                (member, at): [code.variable(0, np.float32, lanes) for _ in range(ways)]
                for member in range(self.team)
                for at in places
            }
            for column, size in columns(UNROLLED):
                for way in range(size):
                    numbers = [first[(column + way) * step] for first in firsts]
                    top = corner + start * down + (column + way) * across
                    for at in places:
                        weights = top.load(at * down, lanes, min(lanes, count - at))
                        for member, number in enumerate(numbers):
                            total = sums[member, at][way % ways]
                            total.value = fma(weights, number, total.value)
            for (member, at), own in sums.items():
                whole = reduce(np.add, (way.value for way in own))
                yield member, start + at, whole[: min(lanes, count - at)]

    def _by_rows(
        self, matrix: Matrix, vectors: Vectors, rows: Blocks, columns: Blocks
    ) -> Iterator[tuple[int, Operand, Value]]:
        code, lanes, (corner, down, across), (firsts, step) = self.code, self.lanes, matrix, vectors
        room = floor_power(code.target.vector_registers // 2 // self.team)
        for start, count in rows(min(lanes, room)):
            parts = [
                code.variable(0, np.float32, lanes) for _ in range(ceil_power(count * self.team))
            ]
            for column, size in columns(lanes):
                given = [load_apart(first + column * step, step, size) for first in firsts]
                top = corner + start * down + column * across
                for row in range(count):
                    weights = load_apart(top + row * down, across, size).resized(lanes)
                    for part, numbers in zip(parts[row::count], given, strict=False):
                        part.value = fma(weights, numbers.resized(lanes), part.value)
            totals = self.loop.rule.total.fold_each([part.value for part in parts])
            for member in range(self.team):
                yield member, start, totals[member * count : (member + 1) * count]

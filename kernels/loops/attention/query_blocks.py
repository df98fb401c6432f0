"""Attention with a query in each lane.

Keys and values are then read one number at a time from wherever they lie, the softmax needs no
sum across lanes, and a key that is closed to a whole block can be left out.
"""

import math
from collections.abc import Sequence

import numpy as np

from microinterp.kernels.codegen import Function, Operand, Pointer, Value, Variable, fma, fold
from microinterp.kernels.loops.attention.base import CLOSED, OPEN, PEAK, WeightedValues
from microinterp.kernels.loops.movement.emit import emit_move
from microinterp.kernels.loops.nest import Tiles, offset, unrolled
from microinterp.kernels.loops.view import View, dense_strides
from microinterp.memory.sizes import ceil_div

MOST_KEYS = 8
"""In a tile. Each takes a register for its address."""


class QueryBlocks:
    """Writes one attention into a function. Its scratch has a row of `width` for each index."""

    def __init__(self, code: Function, loop: WeightedValues) -> None:
        self.code, self.loop, self.lanes = code, loop, code.target.lanes
        (queries, self.depth), self.keys = loop.inputs[0].shape[-2:], loop.inputs[1].shape[-2]
        registers, needed = code.target.vector_registers, ceil_div(queries, self.lanes)
        # The fewest idle lanes, in the widest tile. One vector alone waits for its loads.
        self.vectors = min((3, 2, 1), key=lambda n: ceil_div(needed, n) * max(n, 1.5))
        self.width = self.vectors * self.lanes
        self.blocks = Tiles(queries, min(queries, self.width))
        self.height = min((registers - self.vectors - 1) // self.vectors, MOST_KEYS)
        self.queries = self._rows(np.float32, self.depth)
        self.scores = self._rows(np.float32, self.keys + self.height)
        self.results = self._rows(np.float32, loop.outputs[0].shape[-1])
        self.extras = [
            self._rows(view.dtype, self.keys if view.strides[-1] else 1)
            if view.strides[-2]
            else None
            for view in loop.extras
        ]
        self.open_keys = code.scratch(np.int32, self.keys + self.height)
        self.count = code.variable(0, code.target.index_type)

    def emit(self) -> None:
        code, loop, lead = self.code, self.loop, self.loop.outputs[0].shape[:-2]
        heads, steps = math.prod(lead), dense_strides(lead)
        varying = [step * any(v.strides[n] for v in loop.extras) for n, step in enumerate(steps)]
        prepared = code.variable(-1, code.target.index_type)
        if self.blocks.size < self.width:
            self.queries.fill(0, self.depth * self.width)

        def place_of(head: Operand) -> list[Operand]:
            return [head // step % extent for step, extent in zip(steps, lead, strict=True)]

        for item in code.share(self.blocks.number * heads, loop.macs / self.lanes):
            block, head = item // heads, item % heads
            place = place_of(head)
            first = [*place, self.blocks.start(block)]
            queries, keys, values, *extras, y = (
                code.pointer(view) + offset(place if number in (1, 2) else first, view.strides)
                for number, view in enumerate(loop.views)
            )
            # Heads that share their extras share the work on them.
            stamp = block * heads + offset(place, varying)
            with code.when(prepared.value != stamp):
                prepared.value = stamp
                self._prepare(extras)
            self._pack(loop.inputs[0], queries, self.queries)
            for at in code.range(0, self.depth * self.width, self.lanes) if loop.scale != 1 else ():
                self.queries.store(at, self.queries.load(at, self.lanes) * loop.scale)
            factors = self._exponentiate(self._score(keys, extras))
            self._weigh(values, factors, self._next_head(place_of(head + 1)))
            packed, own = self._layouts(loop.outputs[0])
            emit_move(code, packed, own, self.results, y)

    def _next_head(self, place: Sequence[Operand]) -> list[tuple[Pointer, int]]:
        """Where its keys and values start, and how far apart, if they are worth asking for.

        Other threads wrote most of them, and a core fetches such short runs one at a time.
        """
        if self.code.target.threads == 1:
            return []
        views = (view for view in self.loop.inputs[1:3] if view.strides[-1] == 1)
        return [(self.code.pointer(v) + offset(place, v.strides), v.strides[-2]) for v in views]

    def _rows(self, dtype: np.typing.DTypeLike, count: int) -> Pointer:
        return self.code.scratch(dtype, count * self.width)

    def _layouts(self, view: View) -> tuple[View, View]:
        """A block of a view as it lies in scratch, and in its tensor."""
        shape = self.blocks.size, view.shape[-1] if view.strides[-1] else 1
        own = view._replace(shape=shape, strides=view.strides[-2:], offset=0)
        return own._replace(strides=(1, self.width)), own

    def _pack(self, view: View, source: Pointer, rows: Pointer) -> None:
        packed, own = self._layouts(view)
        if view is self.loop.inputs[0]:  # Even equal columns need a row each.
            packed, own = (v._replace(shape=(v.shape[0], self.depth)) for v in (packed, own))
        emit_move(self.code, own, packed, source, rows)

    def _load(self, rows: Pointer, index: Operand) -> list[Value]:
        row = rows + index * self.width
        return [row.load(at, self.lanes) for at in range(0, self.width, self.lanes)]

    def _store(self, rows: Pointer, index: Operand, vectors: Sequence[Operand]) -> None:
        row = rows + index * self.width
        for number, vector in enumerate(vectors):
            row.store(number * self.lanes, vector)

    def _variables(self, start: Operand) -> list[Variable]:
        return [self.code.variable(start, np.float32, self.lanes) for _ in range(self.vectors)]

    def _key(self, index: Operand) -> Operand:
        return self.open_keys[index].astype(self.code.target.index_type)

    def _extras_at(self, firsts: Sequence[Pointer], key: Operand) -> list[list[Value]]:
        """For each vector of queries, the extras of a key."""
        columns = [
            self._load(rows, key if view.strides[-1] else 0)
            if rows
            else [first[key * view.strides[-1]].splat(self.lanes)] * self.vectors
            for view, first, rows in zip(self.loop.extras, firsts, self.extras, strict=True)
        ]
        return [[column[number] for column in columns] for number in range(self.vectors)]

    def _prepare(self, extras: Sequence[Pointer]) -> None:
        """Pack the block's extras, and list the keys that matter to it."""
        code, count, mask = self.code, self.count, self.loop.mask
        for view, first, rows in zip(self.loop.extras, extras, self.extras, strict=True):
            if rows:
                if self.blocks.size < self.width:
                    rows.fill(0, self.width * (self.keys if view.strides[-1] else 1))
                self._pack(view, first, rows)
        is_blind: Operand = True
        if mask:
            is_idle = np.arange(self.width).reshape(self.vectors, -1) >= self.blocks.size
            highest, count.value = self._variables(PEAK.identity), 0
            for key in code.range(self.keys):
                is_closed = code.value(True, bool, self.lanes)
                for top, own, idle in zip(
                    highest, self._extras_at(extras, key), is_idle, strict=True
                ):
                    top.value = PEAK.join(self.loop.baseline(own), top.value)
                    is_closed &= (mask(*own) <= CLOSED) | code.value(idle)
                self.open_keys[count.value] = key
                count.value += (~code.isa.all_lanes(is_closed)).astype(count.value.dtype)
            # A query with no open key spreads its weight over the closed ones.
            is_blind = False
            for top, idle in zip(highest, is_idle, strict=True):
                is_blind = fold(np.logical_or, (top.value < OPEN) & code.value(~idle)) | is_blind
        with code.when(is_blind):
            count.value = self.keys
            for key in code.range(self.keys):
                self.open_keys[key] = key
        for spare in range(self.height):
            self.open_keys[count.value + spare] = self.open_keys[0]

    def _score(self, keys: Pointer, extras: Sequence[Pointer]) -> list[Operand]:
        """Fill in the open keys' scores, and give each query's highest."""
        code, (apart, step) = self.code, self.loop.inputs[1].strides[-2:]
        peaks, height = self._variables(PEAK.identity), min(self.height, self.keys)
        for start in code.range(0, self.count.value, height):
            numbers = [self._key(start + row) for row in range(height)]
            firsts = [keys + number * apart for number in numbers]
            sums = [self._variables(0) for _ in firsts]
            for at, _ in unrolled(code, self.depth, 1, 2):
                self._add_products(sums, self._load(self.queries, at), firsts, at * step)
            for row, (own, number) in enumerate(zip(sums, numbers, strict=True)):
                pairs = zip(own, self._extras_at(extras, number), strict=True)
                scores = [self.loop.adjust(total.value, *others) for total, others in pairs]
                self._store(self.scores, start + row, scores)
                for peak, score in zip(peaks, scores, strict=True):
                    peak.value = PEAK.join(score, peak.value)
        return [peak.value for peak in peaks]

    def _exponentiate(self, peaks: Sequence[Operand]) -> list[tuple[Operand, ...]]:
        """Turn scores into the softmax's terms, and give each query's factors."""
        rule, totals = self.loop.rule, self._variables(0)
        for index in self.code.range(self.count.value):
            pairs = zip(self._load(self.scores, index), peaks, strict=True)
            terms = [rule.weight(rule.gap(score, peak)) for score, peak in pairs]
            self._store(self.scores, index, terms)
            for total, term in zip(totals, terms, strict=True):
                total.value += term
        return [rule.factors(total.value) for total in totals]

    def _weigh(
        self,
        values: Pointer,
        factors: Sequence[tuple[Operand, ...]],
        soon: Sequence[tuple[Pointer, int]],
    ) -> None:
        code, view, finish = self.code, self.loop.inputs[2], self.loop.rule.finish
        depth, (apart, step) = view.shape[-1], view.strides[-2:]
        for start, height in code.blocks(depth, ceil_div(depth, ceil_div(depth, self.height))):
            sums = [self._variables(0) for _ in range(height)]
            for index in code.range(self.count.value):
                first = values + start * step + self._key(index) * apart
                firsts = [first + row * step for row in range(height)]
                for later, distance in soon:
                    code.isa.prefetch(later + start + self._key(index) * distance)
                self._add_products(sums, self._load(self.scores, index), firsts, 0)
            for row, own in enumerate(sums):
                pairs = zip(own, factors, strict=True)
                self._store(self.results, start + row, [finish(s.value, *f) for s, f in pairs])

    def _add_products(
        self,
        sums: Sequence[Sequence[Variable]],
        vectors: Sequence[Value],
        firsts: Sequence[Pointer],
        at: Operand,
    ) -> None:
        for own, first in zip(sums, firsts, strict=True):
            number = first.load_here(at).splat(self.lanes)
            for total, vector in zip(own, vectors, strict=True):
                total.value = fma(vector, number, total.value)

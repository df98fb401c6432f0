"""Attention with a query in each lane.

Keys and values are then read one number at a time from wherever they lie, the softmax needs no
sum across lanes, and a key that is closed to a whole block can be left out.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from microinterp.kernels.codegen import Function, Operand, Pointer, Value, Variable, fma, fold
from microinterp.kernels.loops.attention.base import CLOSED, OPEN, PEAK, WeightedValues
from microinterp.kernels.loops.movement.emit import emit_move
from microinterp.kernels.loops.nest import Tiles, offset, unrolled
from microinterp.kernels.loops.view import View, dense_strides
from microinterp.memory.sizes import ceil_div

MOST_KEYS = 8
"""In a tile. Each takes a register for its address."""

STRETCH = 128
"""So many keys go through both products together, and their scores stay in the nearest cache."""

KEYS_AHEAD = 4


class QueryBlocks:
    """Writes one attention into a function. Its scratch has a row of `width` for each index."""

    together = 1
    """So many neighbouring terms of a sum make one step of its product."""

    is_coarse = False

    def __init__(self, code: Function, loop: WeightedValues) -> None:
        self.code, self.loop, self.lanes = code, loop, code.target.lanes
        (queries, self.depth), self.keys = loop.inputs[0].shape[-2:], loop.inputs[1].shape[-2]
        registers, needed = code.target.vector_registers, ceil_div(queries, self.lanes)
        # The fewest idle lanes, in the widest tile. One vector alone waits for its loads.
        self.vectors = min((3, 2, 1), key=lambda n: ceil_div(needed, n) * (max(n, 1.5) + 0.2))
        self.width = self.vectors * self.lanes
        self.blocks = Tiles(queries, min(queries, self.width))
        self.height = min((registers - self.vectors - self.together) // self.vectors, MOST_KEYS)
        self.sum_type = loop.inputs[1].dtype
        self.queries = self._rows(np.float32, self.depth)
        self.stretch = STRETCH - STRETCH % (self.height * self.together)
        self.scores = self._rows(np.float32, self.stretch + self.together - 1)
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
        for item in code.share(self.blocks.number * heads, loop.macs / self.lanes):
            block, place = self._locate(item)
            queries, keys, values, *extras, y = self._operands(block, place)
            # Items that share their extras share the work on them.
            stamp = block * heads * any(self.extras) + offset(place, varying)
            with code.when(prepared.value != stamp):
                prepared.value = stamp
                self._prepare(extras[: len(loop.extras)])
            self._pack(loop.inputs[0], queries, self.queries)
            for at in code.range(0, self.depth * self.width, self.lanes) if loop.scale != 1 else ():
                self.queries.store(at, self.queries.load(at, self.lanes) * loop.scale)
            self._attend(keys, values, extras)
            packed, own = self._layouts(loop.outputs[0])
            emit_move(code, packed, own, self.results, y)

    def _locate(self, item: Operand) -> tuple[Operand, list[Operand]]:
        """An item's block, and the indices of its head.

        A head's blocks follow one another and find its keys in the cache, unless a block has extras
        to pack. Then it serves a thread's heads in turn, so that a causal mask spares all alike.
        """
        lead, blocks = self.loop.outputs[0].shape[:-2], self.blocks.number
        heads = math.prod(lead)
        run = heads // math.gcd(heads, self.code.target.threads) if any(self.extras) else 1
        head = item // (run * blocks) * run + item % run
        pairs = zip(dense_strides(lead), lead, strict=True)
        return item // run % blocks, [head // step % extent for step, extent in pairs]

    def _operands(self, block: Operand, place: Sequence[Operand]) -> list[Pointer]:
        first = [*place, self.blocks.start(block)]
        return [
            self.code.pointer(view) + offset(place if number in (1, 2) else first, view.strides)
            for number, view in enumerate(self.loop.views)
        ]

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

    def _variables(self, start: Operand, dtype: np.typing.DTypeLike = np.float32) -> list[Variable]:
        return [self.code.variable(start, dtype, self.lanes) for _ in range(self.vectors)]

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
            for key, size in code.blocks(self.keys, self.together):
                is_closed = code.value(True, bool, self.lanes)
                for member in range(size):
                    columns = self._extras_at(extras, key + member)
                    for top, own, idle in zip(highest, columns, is_idle, strict=True):
                        top.value = PEAK.join(self.loop.baseline(own), top.value)
                        is_closed &= (mask(*own) <= CLOSED) | code.value(idle)
                    self.open_keys[count.value + member] = key + member
                count.value += (~code.isa.all_lanes(is_closed)).astype(count.value.dtype) * size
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

    def _attend(self, keys: Pointer, values: Pointer, extras: Sequence[Pointer]) -> None:
        """Fill in the results. Each stretch that raises a peak scales down what came before it."""
        code, rule, depth = self.code, self.loop.rule, self.loop.outputs[0].shape[-1]
        peaks, totals = self._variables(PEAK.identity), self._variables(0)
        self.results.fill(0, depth * self.width)
        for first in code.range(0, self.count.value, self.stretch):
            count = np.minimum(self.count.value - first, self.stretch)
            earlier = [peak.value for peak in peaks]
            self._score(keys, extras, first, count, peaks)
            pairs = zip(earlier, peaks, strict=True)
            shrinks = [rule.weight(rule.gap(old, new.value)) for old, new in pairs]
            for total, shrink in zip(totals, shrinks, strict=True):
                total.value *= shrink
            self._exponentiate(first, count, peaks, totals)
            self._weigh(values, first, count, shrinks)
        factors = [rule.factors(total.value) for total in totals]
        for row in code.range(depth):
            sums = zip(self._load(self.results, row), factors, strict=True)
            self._store(self.results, row, [rule.finish(each, *own) for each, own in sums])

    def _score(
        self,
        keys: Pointer,
        extras: Sequence[Pointer],
        first: Operand,
        count: Operand,
        peaks: Sequence[Variable],
    ) -> None:
        """Fill in the scores of some open keys, and raise each query's peak to them."""
        code, (apart, step) = self.code, self.loop.inputs[1].strides[-2:]
        height = min(self.height, self.keys)
        for start in code.range(0, count, height):
            numbers = [self._key(first + start + row) for row in range(height)]
            firsts = [keys + number * apart for number in numbers]
            sums = [self._variables(0, self.sum_type) for _ in firsts]
            for at, _ in unrolled(code, self.depth // self.together, 1, 2):
                self._add_products(sums, self._load(self.queries, at), firsts, at * step)
            for row, (own, number) in enumerate(zip(sums, numbers, strict=True)):
                pairs = zip(
                    self._real_scores(own, number), self._extras_at(extras, number), strict=True
                )
                scores = [self.loop.adjust(score, *others) for score, others in pairs]
                self._store(self.scores, start + row, scores)
                for peak, score in zip(peaks, scores, strict=True):
                    peak.value = PEAK.join(score, peak.value)

    def _real_scores(self, sums: Sequence[Variable], key: Operand) -> list[Value]:
        return [total.value for total in sums]

    def _exponentiate(
        self, first: Operand, count: Operand, peaks: Sequence[Variable], totals: Sequence[Variable]
    ) -> None:
        """Turn scores into the weights of the values."""
        for number, (peak, total) in enumerate(zip(peaks, totals, strict=True)):
            for _, place, term in self._terms(number, count, peak, total):
                place.store(0, term)

    def _terms(
        self, number: int, count: Operand, peak: Variable, total: Variable
    ) -> Iterator[tuple[Operand, Pointer, Value]]:
        """(Row, score, term) down a vector of queries. More than one would spill the constants."""
        rule = self.loop.rule
        for index in self.code.range(count):
            place = self.scores + index * self.width + number * self.lanes
            term = rule.weight(rule.gap(place.load(0, self.lanes), peak.value), self.is_coarse)
            yield index, place, term
            total.value += term

    def _weigh(
        self, values: Pointer, first: Operand, count: Operand, shrinks: Sequence[Operand]
    ) -> None:
        code, view = self.code, self.loop.inputs[2]
        depth, (apart, step) = view.shape[-1], view.strides[-2:]
        size = ceil_div(depth, ceil_div(depth, self.height))
        for start, height in code.blocks(depth, size):
            sums = [self._starting(start + row, shrinks) for row in range(height)]
            for index in code.range((count + self.together - 1) // self.together):
                at = first + index * self.together
                key = self._key(at) if self.loop.mask else at
                top = values + start * step + key * (apart // self.together)
                if step == 1:  # Rows that lie far apart share sets, and leave the nearest cache.
                    code.isa.prefetch(top + KEYS_AHEAD * apart)
                firsts = [top + row * step for row in range(height)]
                self._add_products(sums, self._load(self.scores, index), firsts, 0)
            for row, own in enumerate(sums):
                self._store(self.results, start + row, self._ended(start + row, own, shrinks))

    def _starting(self, row: Operand, shrinks: Sequence[Operand]) -> list[Variable]:
        """The sums for a row of results, before a stretch."""
        pairs = zip(self._load(self.results, row), shrinks, strict=True)
        return [self.code.variable(earlier * shrink) for earlier, shrink in pairs]

    def _ended(
        self, row: Operand, sums: Sequence[Variable], shrinks: Sequence[Operand]
    ) -> list[Operand]:
        """The row of results after it."""
        return [total.value for total in sums]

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
                total.value = self._added(total.value, vector, number)

    def _added(self, total: Value, vector: Value, number: Value) -> Operand:
        return fma(vector, number, total)

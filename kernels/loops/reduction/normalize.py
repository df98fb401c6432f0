"""Rows rescaled by a sum over each: softmax and its kin."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from microinterp.kernels.codegen import Function, Operand, Pointer, Target, Value, concatenate
from microinterp.kernels.loops.loop import Access, Loop
from microinterp.kernels.loops.nest import Tiles
from microinterp.kernels.loops.reduction.reducer import Reducer
from microinterp.kernels.loops.view import View
from microinterp.memory import Tensor
from microinterp.memory.sizes import aligned, ceil_div, floor_power

BATCH_ELEMENTS = 2048
"""Rows go through each pass together, as many as stay in the first-level cache."""

SHORT_ROW = 4
"""Up to this length, as in a segmenter's classes, rows would leave most lanes idle."""

Read = Callable[[Operand, int], Value]


class RowRule:
    """The arithmetic of a normalisation: `finish(x, *factors(the sum of term(x)))`."""

    total: Reducer = Reducer(np.add, np.float32(0))

    from_peak = True
    """Whether `term` and `finish` get the `gap` to the row's maximum in place of x."""

    finishes_terms = False
    """Whether `finish` gets the term in place of x."""

    gives_weights = False
    """Whether, as in a float softmax, terms vanish far below the peak and `finish` scales them."""

    def gap(self, x: Operand, peak: Operand) -> Operand:
        return x - peak

    def term(self, x: Operand) -> Operand:
        raise NotImplementedError

    def weight(self, x: Operand, is_coarse: bool = False) -> Operand:
        """`term`, where it goes into a weighted sum and so its small values need less care.

        A coarse weight needs only four digits.
        """
        return self.term(x)

    def factors(self, total: Operand) -> tuple[Operand, ...]:
        raise NotImplementedError

    def finish(self, x: Operand, *factors: Operand) -> Operand:
        raise NotImplementedError


class Normalize(Loop):
    """Applies a rule along the last axis."""

    is_recordable = True

    def __init__(self, rule: RowRule, source: Tensor, output: Tensor) -> None:
        shape = math.prod(source.shape[:-1]), source.shape[-1]
        super().__init__([View.of(source).reshape(*shape)], [View.of(output).reshape(*shape)])
        self.rule, self.peak = rule, Reducer.extreme(source.dtype)

    def access(self, target: Target | None = None) -> Access:
        source, output = self.views
        overlaps = [(output, source, None)] if source.dtype == output.dtype else []
        return super().access(target)._replace(overlaps=overlaps)

    def run(self, *arrays: Any) -> None:
        x, output = arrays
        if not x.size:
            return
        rule = self.rule
        # A lone row has scalar totals, on which NumPy computes several times faster.
        x, keep = (x[0], False) if len(x) == 1 else (x, True)
        if rule.from_peak:
            x = rule.gap(x, self.peak.ufunc.reduce(x, -1, keepdims=keep))
        terms = rule.term(x)
        total = rule.total.ufunc.reduce(rule.total.term(terms), -1, rule.total.dtype, keepdims=keep)
        output[...] = rule.finish(terms if rule.finishes_terms else x, *rule.factors(total))

    def emit(self, code: Function) -> None:
        (rows, length), lanes = self.inputs[0].shape, code.target.lanes
        cycles = 10 * rows * (length / lanes + 1)
        if 0 < length <= SHORT_ROW and rows >= lanes > 1 and not code.target.is_ram_scarce:
            for first, count in code.share_blocks(rows, lanes, cycles):
                self._columns(code, first * length, count)
        elif rows and length:
            self._batches(code, cycles)

    def _columns(self, code: Function, start: Operand, count: int) -> None:
        """Short rows, one in each lane."""
        rule, length = self.rule, self.inputs[0].shape[1]
        block = code.pointer(self.inputs[0]).load(start, count * length)
        columns = [block[column::length] for column in range(length)]
        if rule.from_peak:
            peak = reduce(self.peak.join, columns)
            columns = [rule.gap(column, peak) for column in columns]
        terms = [rule.term(column) for column in columns]
        factors = rule.factors(reduce(np.add, map(rule.total.terms, terms)))
        results = [rule.finish(x, *factors) for x in (terms if rule.finishes_terms else columns)]
        stored = concatenate([result.astype(self.outputs[0].dtype) for result in results])
        order = np.arange(stored.lanes).reshape(length, count).T.ravel().tolist()
        code.pointer(self.outputs[0]).store(start, stored.shuffle(order))

    def _batches(self, code: Function, cycles: float) -> None:
        """Each pass takes a batch of rows in turn, and one vector works out all their factors."""
        rule, (source,), (output,) = self.rule, self.inputs, self.outputs
        (rows, length), lanes = source.shape, code.target.lanes
        batch = floor_power(max(min(rows, lanes, BATCH_ELEMENTS // length), 1))
        for index in code.share(ceil_div(rows, batch), cycles):
            count = np.minimum(rows - index * batch, batch) if rows % batch else batch
            x, y = (code.pointer(view) + index * batch * length for view in (source, output))
            reader = self._reader(x, count, batch)
            sums = code.scratch(rule.total.dtype, batch * lanes)
            kept, pitch = None, 0
            for row in code.range(count):
                read, total = reader(row), code.variable(0, sums.dtype, lanes)
                for start, size in code.blocks(length, lanes):
                    terms = rule.term(read(start, size))
                    total.value = rule.total.include(total.value, rule.total.terms(terms))
                    if rule.finishes_terms and not kept:
                        kept, pitch = self._room_for(terms, y, batch)
                    if kept:
                        kept.store(row * pitch + start, terms)
                sums.store(row * lanes, total.value)
            totals = _folded(rule.total, sums, lanes, count, batch)
            factors = [_spilled(factor) for factor in rule.factors(totals)]
            for row in code.range(count):
                read, own = reader(row), [factor[row] for factor in factors]
                for start, size in code.blocks(length, lanes):
                    operand = kept.load(row * pitch + start, size) if kept else read(start, size)
                    if rule.finishes_terms and not kept:
                        operand = rule.term(operand)
                    y.store(row * length + start, rule.finish(operand, *own))

    def _reader(self, x: Pointer, count: Operand, batch: int) -> Callable[[Operand], Read]:
        """For each of `count` rows, what reads its elements as the rule takes them."""
        code, length = x.code, self.inputs[0].shape[1]
        if not self.rule.from_peak:
            return lambda row: (x + row * length).load
        width = 2 * self.peak.lanes(code.target) if batch == 1 else self.peak.lanes(code.target)
        tiles = Tiles(length, floor_power(min(length, width)) if code.target.vector_bytes else 1)
        parts = code.scratch(x.dtype, batch * tiles.size)
        for row in code.range(count):
            part = code.variable(self.peak.identity, None, tiles.size)
            for start in tiles.starts(code):
                part.value = self.peak.join(x.load(row * length + start, tiles.size), part.value)
            parts.store(row * tiles.size, part.value)
        peaks = _spilled(_folded(self.peak, parts, tiles.size, count, batch))

        def reader(row: Operand) -> Read:
            first, peak = x + row * length, peaks[row]
            return lambda start, lanes: self.rule.gap(first.load(start, lanes), peak)

        return reader

    def _room_for(self, terms: Value, output: Pointer, batch: int) -> tuple[Pointer | None, int]:
        """Where rows of terms wait for `finish`, and how far apart.

        A microcontroller would sooner work them out twice than spend memory.
        """
        code, length = terms.code, self.inputs[0].shape[1]
        if terms.dtype == output.dtype and batch == 1:
            return output, length
        pitch = aligned(length, code.target.lanes)
        is_dear = code.target.is_ram_scarce
        return None if is_dear else code.scratch(terms.dtype, batch * pitch), pitch


def _folded(reducer: Reducer, parts: Pointer, lanes: int, count: Operand, batch: int) -> Value:
    """The totals of `count` vectors in memory. The rest of a short batch repeats the first."""
    for idle in parts.code.range(count, batch):
        parts.store(idle * lanes, parts.load(0, lanes))
    return reducer.fold_each([parts.load(row * lanes, lanes) for row in range(batch)])


def _spilled(vector: Value) -> Pointer:
    """A vector in memory, where a run-time index can pick its lanes."""
    memory = vector.code.scratch(vector.dtype, vector.lanes)
    memory.store(0, vector)
    return memory

"""Rows rescaled by a sum over each: softmax and its kin."""

import math
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from microinterp.kernels.codegen import Function, Operand, Pointer, Value, concatenate, fold
from microinterp.kernels.loops.folding import Reducer, Tiles
from microinterp.kernels.loops.loop import Loop
from microinterp.kernels.loops.reduce import SHORT_ROW
from microinterp.kernels.loops.view import View
from microinterp.memory import Tensor

BATCH_ELEMENTS = 2048
"""Rows go through each pass together, as many as stay in the first-level cache."""


class RowRule:
    """The arithmetic of a normalisation: `finish(x, *factors(the sum of term(x)))`."""

    total: Reducer = Reducer(np.add, np.float32(0))

    from_peak = True
    """Whether `term` and `finish` get the `gap` to the row's maximum in place of x."""

    finishes_terms = False
    """Whether `finish` gets the term in place of x."""

    def gap(self, x: Operand, peak: Operand) -> Operand:
        return x - peak

    def term(self, x: Operand) -> Operand:
        raise NotImplementedError

    def factors(self, total: Operand) -> tuple[Operand, ...]:
        raise NotImplementedError

    def finish(self, x: Operand, *factors: Operand) -> Operand:
        raise NotImplementedError


class Normalize(Loop):
    """Applies a rule along the last axis."""

    def __init__(self, rule: RowRule, source: Tensor, output: Tensor) -> None:
        shape = math.prod(source.shape[:-1]), source.shape[-1]
        super().__init__([View.of(source).reshape(*shape)], [View.of(output).reshape(*shape)])
        self.rule, self.peak = rule, Reducer.extreme(source.dtype)

    def in_place(self) -> Iterator[tuple[View, View]]:
        if self.inputs[0].dtype == self.outputs[0].dtype:
            yield self.outputs[0], self.inputs[0]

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
        total = np.add.reduce(rule.total.term(terms), -1, rule.total.dtype, keepdims=keep)
        output[...] = rule.finish(terms if rule.finishes_terms else x, *rule.factors(total))

    def emit(self, code: Function) -> None:
        rows, length = self.inputs[0].shape
        lanes = code.target.lanes
        cycles = 10 * rows * (length / lanes + 1)
        if length and length <= SHORT_ROW and rows > 1 and lanes > 1:
            for first, count in code.share_blocks(rows, lanes, cycles):
                self._columns(code, first * length, count)
        elif rows and length:
            self._batches(code, max(min(rows, lanes, BATCH_ELEMENTS // length), 1), cycles)

    def _columns(self, code: Function, start: Operand, count: int) -> None:
        """Short rows, one in each lane."""
        rule, length = self.rule, self.inputs[0].shape[1]
        block = code.pointer(self.inputs[0]).load(start, count * length)
        columns = [block[column::length] for column in range(length)]
        if rule.from_peak:
            peak = reduce(self.peak.combine, columns)
            columns = [rule.gap(column, peak) for column in columns]
        terms = [rule.term(column) for column in columns]
        factors = rule.factors(reduce(np.add, map(rule.total.terms, terms)))
        results = [rule.finish(x, *factors) for x in (terms if rule.finishes_terms else columns)]
        stored = concatenate([result.astype(self.outputs[0].dtype) for result in results])
        order = np.arange(stored.lanes).reshape(length, count).T.ravel().tolist()
        code.pointer(self.outputs[0]).store(start, stored.shuffle(order))

    def _batches(self, code: Function, batch: int, cycles: float) -> None:
        """Each pass takes `batch` rows in turn, and one vector works out all of their factors."""
        rule, (source,), (output,) = self.rule, self.inputs, self.outputs
        (rows, length), lanes = source.shape, code.target.lanes
        peaks, totals = code.scratch(source.dtype, batch), code.scratch(rule.total.dtype, batch)
        # The last batch may be short, and its idle lanes must hold a total that the rule accepts.
        totals.store(0, code.value(1 << 19, rule.total.dtype, batch))
        for index in code.share(-(-rows // batch), cycles):
            count = np.minimum(rows - index * batch, batch) if rows % batch else batch
            x, y = (code.pointer(view) + index * batch * length for view in (source, output))
            if rule.from_peak:
                for row in code.range(count):
                    peaks[row] = self._peak(x + row * length)
            kept = None
            for row in code.range(count):
                read, total = self._reader(x, peaks, row), code.variable(0, totals.dtype, lanes)
                for start, size in code.blocks(length, lanes):
                    terms = rule.term(read(start, size))
                    total.value = rule.total.include(total.value, rule.total.terms(terms))
                    if kept := kept or self._room_for(terms, y, batch * length):
                        kept.store(row * length + start, terms)
                totals[row] = fold(np.add, total.value)
            factors = [_spilled(factor) for factor in rule.factors(totals.load(0, batch))]
            for row in code.range(count):
                read, own = self._reader(x, peaks, row), [factor[row] for factor in factors]
                for start, size in code.blocks(length, lanes):
                    operand = kept.load(row * length + start, size) if kept else read(start, size)
                    if rule.finishes_terms and not kept:
                        operand = rule.term(operand)
                    y.store(row * length + start, rule.finish(operand, *own))

    def _peak(self, row: Pointer) -> Value:
        code = row.code
        tiles = Tiles.of(code.target, self.inputs[0].shape[1], self.peak.lanes(code.target), 2)
        peak = code.variable(self.peak.identity, None, tiles.size)
        for start in tiles.starts(code):
            peak.value = self.peak.combine(row.load(start, tiles.size), peak.value)
        return fold(self.peak.combine, peak.value)

    def _reader(self, x: Pointer, peaks: Pointer, row: Operand) -> Callable[[Operand, int], Value]:
        """Reads a row's elements as the rule takes them."""
        first = x + row * self.inputs[0].shape[1]
        if not self.rule.from_peak:
            return first.load
        peak = peaks[row]
        return lambda start, lanes: self.rule.gap(first.load(start, lanes), peak)

    def _room_for(self, terms: Value, output: Pointer, count: int) -> Pointer | None:
        """Where terms wait for `finish`. A microcontroller works them out twice to save memory."""
        if not self.rule.finishes_terms:
            return None
        if terms.dtype == output.dtype:
            return output
        return terms.code.scratch(terms.dtype, count) if terms.code.target.vector_bytes else None


def _spilled(vector: Value) -> Pointer:
    """A vector in memory, where a run-time index can pick its lanes."""
    memory = vector.code.scratch(vector.dtype, vector.lanes)
    memory.store(0, vector)
    return memory

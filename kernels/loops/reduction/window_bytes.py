"""Rounds an image's windows to bytes, once each has its scale and zero point.

Padding is never stored: whatever lies outside the image is read from a run of zeros.
"""

from collections.abc import Sequence
from functools import cache
from itertools import groupby, product
from typing import NamedTuple

import numpy as np

from microinterp.kernels.codegen import Formula, Function, Operand, Pointer, Value, concatenate
from microinterp.kernels.loops.edges import lies_inside, provided
from microinterp.kernels.loops.nest import Tiles, grid, offset
from microinterp.kernels.loops.windowed import WindowedLoop
from microinterp.memory.sizes import ceil_div

UNROLLED_VECTORS = 40
"""The most floats of one window that are written out, so that a store may span its rows."""

TEAM = 4
"""So many neighbouring windows share their loads, which would otherwise bound the speed."""


class _Part(NamedTuple):
    """A vector of floats, its window's inverse scale and zero point, and where its bytes go."""

    values: Value
    inverse: Value
    zero: Value
    at: int


class WindowBytes:
    """`quantized` gives bytes from floats, an inverse scale and a zero point."""

    def __init__(self, code: Function, loop: WindowedLoop, quantized: Formula) -> None:
        self.code, self.loop, self.quantized = code, loop, quantized
        self.lanes, self.depth = code.target.lanes, loop.x.shape[3]
        self.run = loop.columns.taps * self.depth
        self.padding = code.constant(np.zeros(self.run, np.float32))

    def write_row(
        self, image: Pointer, row: Operand, stored: Pointer, inverses: Pointer, zeros: Pointer
    ) -> None:
        rows, columns, lanes = self.loop.rows, self.loop.columns, self.lanes
        row_vectors = columns.taps * min(self.depth // lanes, 4)
        is_shared = not self.depth % lanes and row_vectors <= UNROLLED_VECTORS
        is_shared &= columns.outputs >= TEAM and self.code.target.vector_registers >= 32
        teams, top = (
            Tiles(columns.outputs, TEAM if is_shared else 1),
            row * rows.stride - rows.before,
        )
        for first in teams.starts(self.code):
            terms = [
                (inverses[first + n].splat(lanes), zeros[first + n].splat(lanes))
                for n in range(teams.size)
            ]
            target, left = (
                stored + first * (rows.taps * self.run),
                first * columns.stride - columns.before,
            )
            if not is_shared:
                self._window(image, top, left, target, terms[0])
                continue
            height = rows.taps if rows.taps * row_vectors <= UNROLLED_VECTORS else 1
            for i in self.code.range(0, rows.taps, height):
                for start, count in self.code.blocks(self.depth, 4 * lanes):
                    corner = image + start, top + i * rows.dilation, left
                    self._team(corner, target + (i * self.run + start), height, count, terms)

    def _team(
        self,
        corner: tuple[Pointer, Operand, Operand],
        target: Pointer,
        height: int,
        count: int,
        terms: Sequence[tuple[Value, Value]],
    ) -> None:
        """`count` channels in so many rows of neighbouring windows, in the order of the image."""
        (image, top, left), rows, columns = corner, self.loop.rows, self.loop.columns
        pixel = cache(lambda i, j: self._pixel(image, top + i * rows.dilation, left + j))
        load = cache(lambda i, j, at: pixel(i, j).load(at, self.lanes))
        spots = product(
            range(TEAM), range(height), range(columns.taps), range(0, count, self.lanes)
        )
        moves = [
            (
                (i, window * columns.stride + j * columns.dilation, at),
                window,
                (window * rows.taps + i) * self.run + j * self.depth + at,
            )
            for window, i, j, at in spots
        ]
        for four in sorted(moves[first : first + 4] for first in range(0, len(moves), 4)):
            parts = [_Part(load(*source), *terms[window], at) for source, window, at in four]
            self._store(target, parts, self.lanes)

    def _pixel(self, image: Pointer, down: Operand, across: Operand) -> Pointer:
        place = self.code.variable(self.padding)
        is_real = lies_inside(self.loop.rows, down) & lies_inside(self.loop.columns, across)
        for _ in provided(self.code, is_real):
            place.value = image + offset((down, across), self.loop.x.strides[1:])
        found: Pointer = place.value
        return found

    def _window(
        self,
        image: Pointer,
        top: Operand,
        left: Operand,
        target: Pointer,
        terms: tuple[Value, Value],
    ) -> None:
        code, rows, columns, run = self.code, self.loop.rows, self.loop.columns, self.run

        def tap(i: Operand, j: Operand) -> Pointer:
            return self._pixel(image, top + i * rows.dilation, left + j * columns.dilation)

        are_rows_runs = columns.taps == 1 or columns.dilation * self.loop.x.strides[2] == self.depth
        is_whole = are_rows_runs and lies_inside(columns, left, columns.reach)
        for _ in provided(code, is_whole):
            if rows.taps * ceil_div(run, self.lanes) <= UNROLLED_VECTORS:
                self._write(target, [tap(i, 0) for i in range(rows.taps)], run, terms)
                continue
            for i in code.range(rows.taps):
                self._run(target + i * run, tap(i, 0), run, terms)
        for _ in provided(code, is_whole ^ True):
            for i, j in grid(code, (rows.taps, columns.taps)):
                self._run(target + (i * run + j * self.depth), tap(i, j), self.depth, terms)

    def _run(self, target: Pointer, source: Pointer, size: int, terms: tuple[Value, Value]) -> None:
        for start, count in self.code.blocks(size, 4 * self.lanes):
            self._write(target + start, [source + start], count, terms)

    def _write(
        self, target: Pointer, sources: Sequence[Pointer], size: int, terms: tuple[Value, Value]
    ) -> None:
        """`size` floats from each source, end to end."""
        tiles = Tiles(size, step := min(self.lanes, size))
        moves = [
            (source + tiles.start(n), number * size + tiles.start(n))
            for number, source in enumerate(sources)
            for n in range(tiles.number)
        ]
        for first in range(0, len(moves), 4):
            four = moves[first : first + 4]
            parts = [_Part(source.load(0, self.lanes, step), *terms, at) for source, at in four]
            self._store(target, parts, step)

    def _store(self, target: Pointer, parts: Sequence[_Part], count: int) -> None:
        """The first `count` lanes of up to four parts, in as few stores as may be."""
        *operands, places = zip(*parts, strict=True)
        lanes, packed = (
            self.lanes,
            self.code.isa.barrier(self.quantized(*map(concatenate, operands))),
        )
        for shift, joined in groupby(range(len(parts)), lambda n: places[n] - n * lanes):
            numbers = list(joined)
            start, stop = numbers[0] * lanes, numbers[-1] * lanes + count
            target.store(shift + start, packed[start:stop])

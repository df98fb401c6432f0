"""The depthwise loop on a vector unit, for weights that are known ahead of time.

A lane belongs to one channel of one pixel. Integer rows are interleaved first, so that one dot
product covers several taps of a column and serves several output rows.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from microinterp.kernels.codegen import Function, Operand, Pointer, Value, Variable
from microinterp.kernels.codegen.vectors import dot
from microinterp.kernels.loops.depthwise_rows import InterleavedRows, Rows
from microinterp.kernels.loops.depthwise_tiling import Block, Planner, Tiling
from microinterp.kernels.loops.edges import edges, interior, taps_inside
from microinterp.kernels.loops.folding import Tiles, ceil_power, grid
from microinterp.kernels.loops.product_form import Form
from microinterp.kernels.loops.results import Piece, Results, Sums
from microinterp.kernels.loops.weighted import Weighted
from microinterp.schema import Array


class Arithmetic(NamedTuple):
    """sum = bias + the sum of (x + a shift) * weight, over the taps of each split."""

    splits: Array
    """[split, row, column, channel]: weights of the type that is multiplied, which add up."""
    bias: Array

    @classmethod
    def of(cls, loop: Weighted, form: Form, shift: int) -> "Arithmetic":
        weights = loop.weights.array()[0, ..., 0].transpose(1, 2, 0)
        if loop.is_float:
            return cls(weights[None], loop.bias)
        rest, limits = weights.astype(np.int64) - loop.weight_zero, np.iinfo(form.weight_type)
        bias = loop.bias - (loop.x_zero + shift) * rest.sum(axis=(0, 1))
        splits: list[Array] = []
        while not splits or rest.any():
            splits.append(rest.clip(limits.min, limits.max).astype(form.weight_type))
            rest = rest - splits[-1]
        return cls(np.stack(splits), bias.astype(loop.sum_type))


def emit_vectors(code: Function, loop: Weighted) -> None:
    form, columns = Form.of(loop, code.target), loop.columns
    shift = form.x_shift if form.group == 4 else 0
    arithmetic = Arithmetic.of(loop, form, shift)
    planner = Planner(loop, code.target, form.group, len(arithmetic.splits))
    whole = interior(columns) if loop.is_float else range(columns.outputs)
    tiling = planner.best(max(len(whole), 1))
    block = tiling.block
    if loop.is_float:
        rows = Rows(code, loop, block)
    else:
        rows = InterleavedRows(code, loop, tiling, form.x_type, shift)
    cycles = loop.macs / code.target.lanes / form.group
    for batch, index in grid(code, [loop.y.shape[0], block.number], cycles):
        top = block.first_row(index)
        for slab in code.range(tiling.slabs.number):
            rows.move_to(batch, top, tiling.slabs.start(slab))
            if whole:
                Sweep(rows, tiling, arithmetic, (batch, top, slab)).interior(whole)
            if len(whole) < columns.outputs:
                Sweep(rows, planner.for_edges(block), arithmetic, (batch, top, slab)).edges()


class Sweep:
    """One block's way across the image, for one slab. `place` is (batch, first row, slab)."""

    def __init__(
        self, rows: Rows, tiling: Tiling, arithmetic: Arithmetic, place: Sequence[Operand]
    ) -> None:
        self.code, self.loop, self.rows, self.tiling = rows.code, rows.loop, rows, tiling
        self.place, self.lanes = place, rows.code.target.lanes
        block, slabs, _, chunks, _, _ = tiling
        self.vectors = -(-chunks.size // self.lanes)
        starts = [
            (slabs.start(s), chunks.start(c))
            for s in range(slabs.number)
            for c in range(chunks.number)
        ]
        first, within = np.array(starts).T[..., None]
        order = (first + (within + np.arange(self.vectors * self.lanes)) % slabs.size).ravel()
        self.results = Results(self.code, self.loop, order)
        self.bias = self.results.finisher.column(arithmetic.bias)
        self.splits = len(arithmetic.splits)
        self.table, self.slots = _packed(
            arithmetic.splits[..., order], block, self.vectors * self.lanes
        )
        self.layers = [] if block.is_tall else [rows.layer(index) for index in range(block.layers)]

    def interior(self, columns: range) -> None:
        """Columns whose windows are whole."""
        code, tiling, taps = self.code, self.tiling, self.loop.columns.taps
        steps = Tiles(len(columns), tiling.pixels * tiling.units)
        if not tiling.holds_weights:
            for start in steps.starts(code):
                for chunk in code.range(tiling.chunks.number):
                    self._step(columns.start + start, chunk, code.range(taps), self._weights(chunk))
            return
        for chunk in code.range(tiling.chunks.number):
            read, count = self._weights(chunk), self.table.shape[2] * self.vectors
            held = {(tap, at): read(tap, at) for tap in range(taps) for at in range(count)}
            for start in steps.starts(code):
                self._step(columns.start + start, chunk, range(taps), lambda *key: held[key])  # noqa: B023

    def edges(self) -> None:
        """The other columns, each over the taps that fall on the input."""
        code, slide = self.code, self.loop.columns
        for column in edges(code, slide):
            inside = taps_inside(slide, column)
            for chunk in code.range(self.tiling.chunks.number):
                self._step(column, chunk, code.range(*inside), self._weights(chunk))

    def _weights(self, chunk: Operand) -> Callable[[Operand, Operand], Value]:
        """Reads a chunk's weights, by column of taps and number of the vector."""
        size = self.lanes * self.tiling.block.group
        start = self.code.constant(self.table) + self._index(chunk) * self.table[0].size
        return lambda tap, at: start.load(tap * self.table[0, 0].size + at * size, size)

    def _index(self, chunk: Operand) -> Operand:
        return self.place[2] * self.tiling.chunks.number + chunk

    def _step(self, column: Operand, chunk: Operand, taps, weights) -> None:
        code, slide, rows = self.code, self.loop.columns, self.rows
        block, slabs, pixels, chunks, units, _ = self.tiling
        positions = [
            (self._index(chunk) * self.vectors + v) * self.lanes for v in range(self.vectors)
        ]
        places = [(unit, v) for unit in range(units) for v in range(self.vectors)]
        biases = [self.bias(position) for position in positions]
        sums: list[dict[tuple[int, int], Variable]] = [
            {(unit, v): code.variable(biases[v]) for unit, v in places} for _ in range(block.height)
        ]
        corner = (column * slide.stride - rows.before) * rows.pixel_stride + chunks.start(chunk)
        for tap in taps:
            start = corner + tap * slide.dilation * rows.pixel_stride
            for index in code.range(block.layers) if block.is_tall else range(block.layers):
                layer = rows.layer(index) if block.is_tall else self.layers[index]
                users = [(0, index)] if block.is_tall else self.slots[index]
                for unit, v in places:
                    x = self._inputs(
                        layer, start + unit * pixels * slide.stride * rows.pixel_stride, v
                    )
                    for row, slot in users:
                        total = sums[row][unit, v]
                        for split in range(self.splits):
                            at = (slot * self.splits + split) * self.vectors + v
                            total.value = dot(total.value, x, weights(tap, at))
        batch, top, slab = self.place
        self.results.write(
            (batch, top, column, slabs.start(slab) + chunks.start(chunk)),
            [
                Sums(total.value, positions[v], self._pieces(row, unit, v))
                for row, totals in enumerate(sums)
                for (unit, v), total in totals.items()
            ],
        )

    def _lanes_of(self, vector: int) -> tuple[Array, Array]:
        """The pixel and channel of each lane in use. Over several chunks, the channel runs on."""
        chunks = self.tiling.chunks
        lanes = np.arange(vector * self.lanes, min((vector + 1) * self.lanes, chunks.size))
        return np.divmod(lanes, self.tiling.slabs.size if chunks.number == 1 else chunks.size)

    def _inputs(self, layer: Pointer, start: Operand, vector: int) -> Value:
        pixel, channel = self._lanes_of(vector)
        offsets = pixel * self.loop.columns.stride * self.rows.pixel_stride + channel
        first, span = int(offsets[0]), int(offsets[-1] - offsets[0]) + 1
        if span == len(offsets):
            return self.rows.load(layer, start + first, self.lanes, span)
        group = self.tiling.block.group
        picks = np.resize(offsets - first, self.lanes)[:, None] * group + np.arange(group)
        return self.rows.load(layer, start + first, ceil_power(span), span).shuffle(
            picks.ravel().tolist()
        )

    def _pieces(self, row: int, unit: int, vector: int) -> list[Piece]:
        pixel, channel = self._lanes_of(vector)
        _, firsts, counts = np.unique(pixel, return_index=True, return_counts=True)
        down, across = row * self.tiling.block.spacing, unit * self.tiling.pixels
        return [
            Piece(lane, count, down, across + int(pixel[lane]), int(channel[lane]))
            for lane, count in zip(firsts.tolist(), counts.tolist(), strict=True)
        ]


def _packed(splits: Array, block: Block, width: int) -> tuple[Array, list[list[tuple[int, int]]]]:
    """Weights as [chunk, column, slot and split, lane, member of a layer], `width` lanes to a chunk.

    With them, for each layer, the (output row, slot) pairs that multiply it.
    """
    _, taps, columns, _ = splits.shape
    margin = block.group - 1
    padded = np.pad(splits, [(0, 0), (margin, margin), (0, 0), (0, 0)])
    slots: dict[int, int] = {}
    users: list[list[tuple[int, int]]] = [[] for _ in range(block.layers)]
    for row in range(block.height):
        for layer in block.layers_of(row):
            first_tap = layer * block.group - row * block.step
            users[layer].append((row, slots.setdefault(first_tap, len(slots))))
    layers = np.stack([padded[:, margin + tap :][:, : block.group] for tap in slots])
    table = layers.reshape(-1, block.group, columns, splits.shape[3] // width, width)
    return np.ascontiguousarray(table.transpose(3, 2, 0, 4, 1)), users

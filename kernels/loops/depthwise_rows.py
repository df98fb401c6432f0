"""The input rows of a depthwise block: read where they lie, or interleaved into layers."""

from collections.abc import Sequence

import numpy as np

from microinterp.kernels.codegen import Function, Operand, Pointer, Value, concatenate
from microinterp.kernels.loops.depthwise_tiling import Block, Tiling
from microinterp.kernels.loops.folding import Tiles, floor_power
from microinterp.kernels.loops.staging import write_run
from microinterp.kernels.loops.weighted import Weighted
from microinterp.schema import DType

SEGMENT_BYTES = 16
"""Vector units interleave cheaply only within this many bytes."""


class Rows:
    """A block's layers, where each is one row of the input itself. Columns have no padding."""

    def __init__(self, code: Function, loop: Weighted, block: Block) -> None:
        self.code, self.loop, self.block = code, loop, block
        self.pixel_stride, self.before = loop.x.strides[2], loop.columns.before
        """The lanes from a pixel to the next, and the columns of padding that a layer lacks."""
        self.batch: Operand = 0
        self.top: Operand = 0
        length = (loop.x.shape[2] - 1) * abs(loop.x.strides[2]) + loop.x.shape[3]
        self._padding = np.full(length, loop.x_zero, loop.x.dtype)

    def move_to(self, batch: Operand, row: Operand, channel: Operand) -> None:
        """Make ready the block whose first output row this is, from a channel on."""
        self.batch, self.top = batch, row * self.loop.rows.stride - self.loop.rows.before

    def layer(self, index: Operand) -> Pointer:
        return self._row(index)

    def load(self, layer: Pointer, start: Operand, lanes: int, count: int) -> Value:
        """`lanes` lanes of a layer, of which `count` matter."""
        return layer.load(start, lanes, count)

    def _row(self, index: Operand) -> Pointer:
        code, x, rows = self.code, self.loop.x, self.loop.rows
        row = code.value(self.top + index * rows.dilation, code.target.index_type)
        start = code.pointer(x) + (self.batch * x.strides[0] + row * x.strides[1])
        if not rows.is_padded:
            return start
        chosen = code.variable(
            code.constant(self._padding) + (x.strides[2] < 0) * (len(self._padding) - x.shape[3])
        )
        with code.when((row >= 0) & (row < rows.size)):
            chosen.value = start
        return chosen.value  # type: ignore[no-any-return]


class InterleavedRows(Rows):
    """Layers in scratch, with padded columns: a lane has x + `shift` from `group` rows."""

    def __init__(
        self, code: Function, loop: Weighted, tiling: Tiling, dtype: DType, shift: int
    ) -> None:
        super().__init__(code, loop, tiling.block)
        columns, lanes, group = loop.columns, code.target.lanes, tiling.block.group
        self.pixel_stride, self.before, self.shift = tiling.slabs.size, 0, shift
        left = min(columns.before, columns.extent())
        self._width = min(columns.size, columns.extent() - left)
        self._left, length = left * self.pixel_stride, columns.extent() * self.pixel_stride
        self._pitch = -(-length // lanes) * lanes
        # Stores are aligned from the first real pixel on, and loads may pass the end.
        size = (self.block.layers * self._pitch + 9 * lanes) * group
        self._layers = code.scratch(dtype, size) + -self._left % lanes * group
        right = self._left + self._width * self.pixel_stride
        for index in code.range(self.block.layers):
            for start, stop in ((0, self._left), (right, length)):
                write_run(
                    self.layer(index) + start * group,
                    (stop - start) * group,
                    lambda _, count: code.value(loop.x_zero + shift, dtype, count),
                )

    def layer(self, index: Operand) -> Pointer:
        return self._layers + index * self._pitch * self.block.group

    def load(self, layer: Pointer, start: Operand, lanes: int, count: int) -> Value:
        return layer.load(start * self.block.group, lanes * self.block.group)

    def move_to(self, batch: Operand, row: Operand, channel: Operand) -> None:
        super().move_to(batch, row, channel)
        code, block, dtype = self.code, self.block, self._layers.dtype
        stride, slab = self.loop.x.strides[2], self.pixel_stride
        runs, length = (1, self._width * slab) if stride == slab else (self._width, slab)
        if not self._width:
            return
        widest = code.target.vector_bytes // dtype.itemsize
        size = floor_power(min(length, widest))
        tiles = Tiles(length, size // 2 if size == 64 and length == 96 else size)
        for index in code.range(block.layers):
            members = (index * block.group + member for member in range(block.group))
            rows = [self._row(np.minimum(member, block.inputs - 1)) + channel for member in members]
            for run in code.range(runs):
                for start in tiles.starts(code):
                    parts = [
                        row.load(run * stride + start, tiles.size).astype(dtype) for row in rows
                    ]
                    shifted = [part + np.array(self.shift).astype(dtype) for part in parts]
                    at = (self._left + run * slab + start) * block.group
                    self.layer(index).store(at, _interleaved(shifted))


def _interleaved(rows: Sequence[Value]) -> Value:
    """The first lane of each of 1, 2 or 4 vectors, then the second of each, and so on.

    One permutation of each vector lets every later step stay within segments.
    """
    lanes, count = rows[0].lanes, len(rows)
    segment = SEGMENT_BYTES // rows[0].dtype.itemsize
    if count == 1 or lanes < segment:
        return concatenate(rows).shuffle(
            np.arange(count * lanes).reshape(count, -1).T.ravel().tolist()
        )
    order = np.arange(lanes).reshape(count, -1, segment // count).swapaxes(0, 1).ravel().tolist()
    rows = [row.shuffle(order) for row in rows]

    def zipped(first: Value, second: Value, run: int) -> list[Value]:
        both = np.arange(2 * lanes).reshape(2, -1, 2, segment // 2 // run, run)
        return [
            first.shuffle(half.ravel().tolist(), second) for half in both.transpose(2, 1, 3, 0, 4)
        ]

    parts = zipped(rows[0], rows[1], 1)
    if count == 4:
        pairs = zip(parts, zipped(rows[2], rows[3], 1), strict=True)
        parts = [part for low, high in pairs for part in zipped(low, high, 2)]
    return concatenate(parts)

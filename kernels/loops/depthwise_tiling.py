"""How the depthwise loop cuts its work into tiles, by a rough count of cycles."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from microinterp.kernels.codegen import Operand, Target
from microinterp.kernels.loops.folding import Tiles
from microinterp.kernels.loops.weighted import Weighted
from microinterp.kernels.loops.window import Slide

STAGED_BYTES = 24 << 10
"""How much staged input stays in the first-level cache, beside weights and the rows passing by."""

UNROLLED_LAYERS = 8


class Block(NamedTuple):
    """`height` output rows that are worked out together, since they read some of the same rows.

    A lane multiplies `group` input rows at a time. Such a set of rows is a layer.
    """

    slide: Slide
    height: int
    group: int

    @property
    def spacing(self) -> int:
        """How far apart the output rows lie, which under dilation makes their taps coincide."""
        return self.slide.dilation // math.gcd(self.slide.stride, self.slide.dilation)

    @property
    def step(self) -> int:
        """How many of the block's input rows an output row starts below the one before."""
        return self.spacing * self.slide.stride // self.slide.dilation

    @property
    def inputs(self) -> int:
        return (self.height - 1) * self.step + self.slide.taps

    @property
    def layers(self) -> int:
        return -(-self.inputs // self.group)

    @property
    def number(self) -> int:
        """How many blocks cover the image."""
        return self._bands.number * self._bands.size // self.height

    @property
    def _bands(self) -> Tiles:
        """The runs of rows that blocks fill by interlocking."""
        return Tiles(self.slide.outputs, self.height * self.spacing if self.height > 1 else 1)

    @property
    def is_tall(self) -> bool:
        """Whether the layers are too many to spell out."""
        return self.height == 1 and self.layers > UNROLLED_LAYERS

    def first_row(self, index: Operand) -> Operand:
        locked = self._bands.size // self.height
        return self._bands.start(index // locked) + index % locked

    def layers_of(self, row: int) -> range:
        """The layers that an output row's window touches."""
        top = row * self.step
        return range(top // self.group, (top + self.slide.taps - 1) // self.group + 1)


class Tiling(NamedTuple):
    """One step of the inner loop covers a block's rows, for `units` runs of `pixels` pixels.

    The channels are taken a slab at a time. A unit's pixels lie end to end in the lanes, so that
    odd channel counts waste few, and a step takes one of its `chunks`.
    """

    block: Block
    slabs: Tiles
    pixels: int
    chunks: Tiles
    units: int
    holds_weights: bool
    """Whether a chunk's weights stay in registers while it sweeps the row."""


class Planner:
    """Finds a loop's cheapest tiling. `splits` is how many products each weight takes."""

    def __init__(self, loop: Weighted, target: Target, group: int, splits: int) -> None:
        self.loop, self.target, self.group, self.splits = loop, target, group, splits
        self.registers = target.vector_registers * 4 // loop.sum_type.itemsize

    def best(self, width: int) -> Tiling:
        """The tiling for `width` columns of whole windows."""
        options = (t for block in self._blocks() for t in self._tilings(block, width))
        return min(options, key=lambda tiling: self._cycles(tiling, width))

    def for_edges(self, block: Block) -> Tiling:
        """The tiling for single columns, given the block of their neighbours."""
        options = (t for t in self._tilings(block, 1) if not t.holds_weights)
        return min(options, key=lambda tiling: self._cycles(tiling, 1))

    def _blocks(self) -> Iterator[Block]:
        rows = self.loop.rows
        yield Block(rows, 1, self.group)
        for block in (Block(rows, height, self.group) for height in (2, 3, 4)):
            fits = block.height * block.spacing <= rows.outputs
            if (
                fits
                and block.step <= rows.taps
                and block.inputs <= UNROLLED_LAYERS * max(self.group, 2)
            ):
                yield block

    def _tilings(self, block: Block, width: int) -> Iterator[Tiling]:
        loop, lanes, channels = self.loop, self.target.lanes, self.loop.y.shape[3]
        sizes = [] if loop.is_float else [size for size in (64, 96, 128) if size < channels]
        is_flat = all(v.strides[2] == channels * v.strides[3] for v in (loop.y, *loop.extras))
        spans_pixels = loop.columns.stride <= 4 and (
            loop.x.strides[2] == channels or not loop.is_float
        )
        for slab, vectors in product([channels, *sizes], (1, 2, 3, 4)):
            counts, room = {1}, vectors * lanes
            if slab == channels and spans_pixels:
                counts.add(max(min(room // slab, width), 1))
                if is_flat and loop.columns.stride == 1:
                    counts.update(
                        n for n in (2, 3, 4, math.lcm(slab, room) // slab) if n <= min(width, 16)
                    )
            for pixels, units in product(sorted(counts), (1, 2, 3, 4)):
                sums = block.height * vectors * units
                if (
                    pixels * slab <= room - lanes
                    or pixels * units > width
                    or 2 * sums > self.registers
                ):
                    continue
                chunks = Tiles(pixels * slab, min(pixels * slab, room))
                weights = loop.columns.taps * self._weights(block) * vectors
                tiling = Tiling(block, Tiles(channels, slab), pixels, chunks, units, False)
                yield tiling
                if weights + sums + 2 * vectors + 2 <= self.registers and not block.is_tall:
                    yield tiling._replace(holds_weights=True)

    def _products(self, block: Block) -> int:
        return self.splits * sum(len(block.layers_of(row)) for row in range(block.height))

    def _weights(self, block: Block) -> int:
        """The different vectors of weights in a column of taps; rows that start alike share them."""
        rows = {row * block.step % block.group: row for row in range(block.height)}
        return self.splits * sum(len(block.layers_of(row)) for row in rows.values())

    def _cycles(self, tiling: Tiling, width: int) -> float:
        block, slabs, pixels, chunks, units, holds_weights = tiling
        loop, lanes, taps = self.loop, self.target.lanes, self.loop.columns.taps
        vectors = -(-chunks.size // lanes)
        weights, reads = (
            taps * self._weights(block) * vectors,
            taps * block.layers * vectors * units,
        )
        if pixels > 1 and slabs.size % lanes:
            reads *= 2.5 if loop.columns.stride > 1 else 1.3
        products = taps * self._products(block) * vectors * units
        sums = block.height * vectors * units
        stores = block.height * units * -(-chunks.size * loop.y.dtype.itemsize // (4 * lanes))
        finishing = 0 if loop.is_float else -(-sums // 4) * 5
        loads = reads if holds_weights else reads + weights + (1 if loop.is_float else 4) * vectors
        chain = products / sums * (1 if holds_weights else 3)
        step = max(products / 2, loads / 2, chain) + loads / 8 + finishing + stores / 2 + 1
        step += 0 if holds_weights else taps
        steps = -(-width // (pixels * units))
        cycles = chunks.number * (steps * step + holds_weights * (weights / 2 + 2 * vectors) + 2)
        if not loop.is_float:
            staged = block.layers * loop.columns.extent() * slabs.size
            used = slabs.size / (-(-slabs.size // 32) * 32) if slabs.number > 1 else 1
            cycles += staged / lanes * (1.2 / used + (4 * staged > STAGED_BYTES)) + 10
        return block.number * slabs.number * cycles

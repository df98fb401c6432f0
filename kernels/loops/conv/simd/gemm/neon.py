"""The inner loops of a convolution on NEON. A lane is an output channel, as on x86.

Addresses move by `hidden` steps, which LLVM then folds into the loads that they follow.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from microinterp.kernels.codegen import Derived, Operand, Pointer, Target, Value
from microinterp.kernels.codegen.isa import neon
from microinterp.kernels.codegen.pointer import Variable
from microinterp.kernels.loops.conv.base import WindowedProduct
from microinterp.kernels.loops.conv.requantize.simd import Finisher
from microinterp.kernels.loops.conv.simd.formats import OperandFormat
from microinterp.kernels.loops.conv.simd.gemm.microkernel import TileProduct
from microinterp.memory.sizes import ceil_div, floor_power
from microinterp.schema import Array, DType

REGISTERS = 31
"""Of 32, since LLVM needs room to place the runs of registers that one load fills."""

MOST_LOADED = 4
"""The registers that one instruction loads."""

MOST_PIXELS = 12
"""Each may need an address of its own."""

UNROLLED = 224
"""The multiplying instructions that a loop's body is unrolled to, at most."""

NARROW_STEPS = 256
"""So many products of an int16 and a centred byte fit an int32."""


class NeonProduct(TileProduct):
    """The walk over a window, which hands each run of steps to `_multiply`."""

    instructions = 1
    """What a step takes for each vector of sums."""

    @classmethod
    def step_cost(
        cls, form: OperandFormat, steps: int, pixels: int, vectors: int, is_far: bool
    ) -> float:
        sums = pixels * vectors
        # However few the instructions, a small core takes time over each register that it loads.
        loads = ceil_div(vectors, MOST_LOADED) + vectors * (0.5 if is_far else 0.2)
        stores = pixels * (vectors // 4 + (vectors % 4).bit_count())
        ends = (16 + 2 * vectors + 4 * sums + 2 * stores) / max(steps, 1)
        return cls._work(form, pixels, sums) + loads + ends

    @staticmethod
    def _work(form: OperandFormat, pixels: int, sums: int) -> float:
        """A step's multiplications, and its loads of inputs."""
        raise NotImplementedError

    def starting(
        self, finisher: Finisher, sums: Array | Derived
    ) -> Callable[[Operand, int], list[Value]]:
        """Each pixel loads its own, since a load fills two registers and holds none back."""
        if not (isinstance(sums, Derived) or sums.any()):
            return super().starting(finisher, sums)
        table = self.code.constant(sums[self.order])

        def starts(channel: Operand, count: int) -> list[Value]:
            place, tile = table + channel, []
            for _ in self.pixels:
                place = neon.afresh(place)
                tile += [place.load(first, self.lanes) for first in range(0, count, self.lanes)]
            return tile

        return starts

    def accumulate(
        self, corner: Pointer, panel: Pointer, pitch: int, starts: Sequence[Value]
    ) -> list[Value]:
        code, loop, walk = self.code, self.loop, self.walk
        across = self.tiling.fold * loop.columns.stride * loop.x.shape[3]
        down = loop.rows.stride * self._row_stride
        self._offsets = [row * down + column * across for row, column in self.pixels]
        self._weights, self._pitch = code.variable(panel), pitch
        # Sums that need 64 bits are gathered in 32, for as many steps as cannot overflow them.
        is_wide, vectors = loop.sum_type == np.int64, len(starts) // len(self.pixels)
        totals = [code.variable(start) for start in starts]
        sums = [code.variable(0, np.int32, self.lanes) for _ in starts] if is_wide else totals
        self._sums = [sums[at : at + vectors] for at in range(0, len(sums), vectors)]
        # One pixel waits on memory for its weights, so a long body would only slow the compiler.
        most = UNROLLED if len(self.pixels) > 1 else UNROLLED // 2
        room = min(most // (self.instructions * len(sums)), 32)
        each = range if walk.steps <= 1.5 * room else code.range
        for row in each(walk.rows):
            for segment in each(walk.segments):
                x = corner + row * (loop.rows.dilation * self._row_stride)
                x = x + segment * (loop.columns.dilation * loop.x.shape[3])
                cursors = [code.variable(start) for start in self._starts(x)]
                for _, run in code.blocks(
                    walk.groups, NARROW_STEPS if is_wide else max(walk.groups, 1)
                ):
                    for steps in self._blocks(run, room):
                        self._multiply(cursors, steps)
                    for total, part in zip(totals, sums, strict=True) if is_wide else ():
                        total.value, part.value = total.value + part.value, 0
        return [total.value for total in totals]

    def _blocks(self, steps: int, room: int) -> Iterator[int]:
        """Runs of steps that add up to `steps`. The first may be a run-time loop's body."""
        size = max(floor_power(max(room, 1)), self._least_steps())
        if steps <= max(1.5 * room, size):
            yield steps
            return
        for _ in self.code.range(steps // size):
            yield size
        yield steps % size

    def _next_weights(self, dtype: DType, count: int) -> list[Value]:
        """`count` half registers from the panel, which then stands after them."""
        halves, size = [], 8 // dtype.itemsize
        for first in range(0, count, 2 * MOST_LOADED):
            place, (whole, odd) = self._weights.value, divmod(min(count - first, 8), 2)
            for register in neon.load_registers(place, whole) if whole else []:
                halves += [register[:size], register[size:]]
            if odd:
                halves.append(place.load(2 * whole * size, size))
            self._weights.value = (place + (2 * whole + odd) * size).hidden()
        return halves

    def _least_steps(self) -> int:
        return 1

    def _starts(self, x: Pointer) -> list[Pointer]:
        """The addresses that move along a run of the first pixel's window, which starts at x."""
        raise NotImplementedError

    def _multiply(self, cursors: Sequence[Variable], steps: int) -> None:
        raise NotImplementedError


class LaneProduct(NeonProduct):
    """A register holds several steps of a pixel's inputs, and each instruction picks its lane.

    That serves floats, int16, and bytes where there are dot products.
    """

    can_spread = True

    @classmethod
    def format(cls, loop: WindowedProduct, target: Target) -> OperandFormat | None:
        form = OperandFormat.of(loop, target)
        is_too_wide = loop.sum_type == np.int64 and loop.weights.dtype.itemsize > 1
        if is_too_wide or form.x_type == np.int32 or form.x_type != form.weight_type:
            return None
        return form._replace(kernel=cls)

    @staticmethod
    def most_pixels(vectors: int) -> int:
        return min((REGISTERS - min(vectors, MOST_LOADED)) // (vectors + 1), MOST_PIXELS)

    @staticmethod
    def _work(form: OperandFormat, pixels: int, sums: int) -> float:
        """With fewer than eight sums, each multiplication waits for the one before."""
        return max(sums, (sums + 8) / 2) + pixels * form.group * form.x_type.itemsize / 16

    def _least_steps(self) -> int:
        return 16 // (self.form.group * self.form.x_type.itemsize)

    def _starts(self, x: Pointer) -> list[Pointer]:
        return [x.hidden()]

    def _multiply(self, cursors: Sequence[Variable], steps: int) -> None:
        (cursor,), group, done = cursors, self.form.group, 0
        x = cursor.value
        while done < steps:
            count = min(floor_power(steps - done), self._least_steps())
            inputs = [self._inputs(x + (at + done * group), count) for at in self._offsets]
            for step in range(count):
                lanes = [held.shuffle([step] * self.lanes).view(x.dtype) for held in inputs]
                for vector, weights in enumerate(self._step_weights()):
                    for own, lane in zip(self._sums, lanes, strict=True):
                        own[vector].value = self._product(own[vector].value, lane, weights)
                neon.finish_here([total.value for own in self._sums for total in own])
            done += count
        cursor.value = (x + steps * group).hidden()

    def _inputs(self, x: Pointer, steps: int) -> Value:
        """A lane for each step."""
        words = x.view(np.int32) if self.form.group > 1 else x
        if steps * words.dtype.itemsize >= 8:
            return words.load_here(0, steps)
        # Left to itself, LLVM would repeat a lone element with a load that takes no offset.
        lanes = 8 // words.dtype.itemsize
        return self.code.isa.barrier(words.load_here(0, steps).resized(lanes))

    def _step_weights(self) -> Iterator[Value]:
        vectors, width = len(self._sums[0]), self._vector_elements
        start = self._weights.value
        if start.dtype.itemsize * width == 16:
            for first in range(0, vectors, MOST_LOADED):
                place, count = self._weights.value, min(vectors - first, MOST_LOADED)
                self._weights.value = (place + count * width).hidden()
                yield from neon.load_registers(place, count)
        elif start.dtype == np.int16:
            yield from self._next_weights(start.dtype, vectors)
        else:
            for first in range(0, vectors, 4):
                count = min(vectors - first, 4) * width
                wide = start.load(first * width, 16, count).astype(np.int16)
                yield from (wide[at : at + width] for at in range(0, count, width))
        if self._pitch != vectors * width or start.dtype != self.form.weight_type:
            self._weights.value = (start + self._pitch).hidden()

    def _product(self, total: Value, x: Value, weights: Value) -> Operand:
        if x.dtype == np.int16:
            return total + neon.long_product(weights, x)
        return self.code.isa.dot(total, weights, x)


class PairProduct(NeonProduct):
    """Bytes without dot products: 16 multiplications in three instructions, where int16 takes four.

    A step's four inputs are two pairs, each repeated across a register. Their products with the
    weights are added in int16, and then neighbouring lanes are added to a channel's sum.
    """

    instructions, can_spread = 3, False

    @classmethod
    def format(cls, loop: WindowedProduct, target: Target) -> OperandFormat | None:
        has_bytes = loop.x.dtype.itemsize == loop.weights.dtype.itemsize == 1
        is_narrow = has_bytes and loop.sum_type == np.int32
        if target.quad_type or not (is_narrow and loop.has_fixed_weights):
            return None
        form = OperandFormat.of_bytes(loop, np.dtype(np.int8))._replace(kernel=cls)
        # Weights off centre need each window's sum, which few channels do not repay.
        pays = loop.y.shape[3] > 24 or not loop.weight_zero + form.weight_shift
        return form if pays and _pairs_fit(loop, form.weight_shift) else None

    @staticmethod
    def most_pixels(vectors: int) -> int:
        """Beside sums: a step's weights, one pixel's products, two pixels' inputs, and room."""
        return min((REGISTERS - 2 * vectors - 6) // vectors, MOST_PIXELS)

    @staticmethod
    def _work(form: OperandFormat, pixels: int, sums: int) -> float:
        return 3 * sums + pixels

    def packed(self, weights: Array) -> Array:
        """A step has the weights of its first pair for every channel, and then the second's."""
        panels, steps = super().packed(weights), self.walk.steps
        size = steps * self.tiling.vectors * self._vector_elements
        for start in range(0, len(panels), max(size, 1)):
            panel = panels[start : start + size].view(np.int16)
            panel[:] = panel.reshape(steps, -1, 2).swapaxes(1, 2).ravel()
        return panels

    def _starts(self, x: Pointer) -> list[Pointer]:
        return [(x + offset).hidden() for offset in self._offsets]

    def _multiply(self, cursors: Sequence[Variable], steps: int) -> None:
        vectors = len(self._sums[0])
        inputs = neon.one_early(self._pairs(cursor) for _ in range(steps) for cursor in cursors)
        for _ in range(steps):
            halves = self._next_weights(np.dtype(np.int8), 2 * vectors)
            for own, pairs in zip(self._sums, inputs, strict=False):
                pairs = [neon.pinned(pair) for pair in pairs]
                for vector, total in enumerate(own):
                    first, second = (
                        neon.long_product(halves[at], x[at % 2 * 8 :][:8])
                        for x, at in zip(pairs, (vector, vectors + vector), strict=True)
                    )
                    total.value = neon.add_pairs(total.value, first + second)
                neon.finish_here([total.value for total in own])

    def _pairs(self, cursor: Variable) -> list[Value]:
        x = cursor.value
        cursor.value = (x + 4).hidden()
        return [pair.view(np.int8) for pair in neon.load_repeated(x.view(np.int16), 2)]


def _pairs_fit(loop: WindowedProduct, weight_shift: int) -> bool:
    """Whether products two apart in a window's row sum to an int16: twice -128 * -128 does not."""
    weights, lowest = loop.weights.array()[0], -128 - weight_shift
    if loop.weight_zero + weight_shift == -128:  # This is the weight of the window's own sum.
        return False
    if weights.min(initial=lowest + 1) > lowest:
        return True
    is_lowest = (weights == lowest).reshape(*weights.shape[:2], -1)
    return not np.any(is_lowest[..., 2:] & is_lowest[..., :-2])

"""Quantises the overlapping windows of an image, as `QuantizeRows` would, with less work.

A window's range is the widest of its pixels' ranges, which are found once for each pixel.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Self, TypeAlias

import numpy as np

from microinterp.kernels.codegen import Function, Operand, Pointer, Value
from microinterp.kernels.loops.edges import lies_inside, provided
from microinterp.kernels.loops.nest import Tiles, offset, unrolled
from microinterp.kernels.loops.reduction.row_quantization import ENDS, QuantizeRows, ranges_of
from microinterp.kernels.loops.reduction.window_bytes import WindowBytes
from microinterp.kernels.loops.view import View
from microinterp.kernels.loops.window import WindowAxis
from microinterp.kernels.loops.windowed import WindowedLoop
from microinterp.memory.sizes import aligned, ceil_div, floor_power

BAND_BYTES = 256 << 10
"""Of quantised windows. Their floats stay in cache from finding the ranges to using them."""

SLICE_BYTES, SLICE_WINDOWS = 16 << 10, 48
"""The least of a band that is quantised at once. A product then finds it in the nearest cache."""

SHUFFLED_DEPTH = 4
"""Pixels with so few channels are parted by shuffles, rather than each taking a vector."""

Write: TypeAlias = Callable[[Sequence[Pointer]], None]


class QuantizeWindows(QuantizeRows, WindowedLoop):
    """x is an image, and each of its windows is a row of the outputs. It has no NumPy form."""

    def __init__(
        self, x: View, rows: WindowAxis, columns: WindowAxis, outputs: Sequence[View]
    ) -> None:
        WindowedLoop.__init__(self, [x], outputs)
        self.rows, self.columns, self.row_axes, self.shift = rows, columns, 3, 0

    def transposed(self) -> Self:
        """The same work on an image of one row, as one column."""
        x, *outputs = (v.transpose([0, 2, 1, *range(3, len(v.shape))]) for v in self.views)
        dense = tuple(view.reshape(*view.shape) for view in outputs)
        return self.reading(x, self.columns, self.rows).replace(outputs=dense)

    def emit(self, code: Function) -> None:
        bands, stored = WindowBands(code, self), self.outputs[0]
        for place, write in bands.slices(stored.size / code.target.lanes):
            write([code.pointer(view) + offset(place, view.strides) for view in self.outputs])


class WindowBands:
    """Writes the code that quantises `size` rows of windows at a time."""

    def __init__(self, code: Function, loop: QuantizeWindows) -> None:
        self.code, self.loop, self.lanes = code, loop, code.target.lanes
        rows, columns, stored = loop.rows, loop.columns, loop.outputs[0]
        self.depth = loop.x.shape[3]
        wanted = max(BAND_BYTES // stored.strides[1], rows.reach + 1)
        count = aligned(ceil_div(rows.outputs, wanted), code.target.threads)
        self.band = 1 if code.target.is_ram_scarce else ceil_div(rows.outputs, count)
        least = max(SLICE_BYTES / stored.strides[1], SLICE_WINDOWS / columns.outputs)
        divisors = (n for n in range(1, self.band) if not self.band % n and n >= least)
        # Slower products lose more to the edges of their tiles than they would gain.
        self.size = next(divisors, self.band) if code.target.quad_type else self.band
        self.height = rows.extent(self.band)
        self.pitch = aligned(columns.before + columns.size + columns.after, self.lanes)
        self.ends = [code.scratch(end.dtype, self.height * self.pitch) for end in ENDS]
        """For each pixel of a band and of its padding, the bits of its lowest and highest value."""
        self.bytes = WindowBytes(code, loop, loop.quantized)

    def slices(self, cycles: float) -> Iterator[tuple[tuple[Operand, Operand], Write]]:
        """Each slice's batch and first row, and what quantises it, given where its outputs start.

        Threads share the bands. The last band of an image overlaps the one before.
        """
        code, x, rows = self.code, self.loop.x, self.loop.rows
        bands = Tiles(rows.outputs, self.band)
        for item in code.share(x.shape[0] * bands.number, cycles):
            batch, top = item // bands.number, bands.start(item % bands.number)
            image = code.pointer(x) + batch * x.strides[0]
            self._find_ends(image, top * rows.stride - rows.before)
            for row in code.range(0, self.band, self.size):
                yield (batch, top + row), partial(self._write, image, top, row)

    def _write(
        self, image: Pointer, top: Operand, first_row: Operand, places: Sequence[Pointer]
    ) -> None:
        code, loop, width = self.code, self.loop, self.loop.columns.outputs
        teams = Tiles(width, floor_power(min(self.lanes, width)))
        inverses, zeros = (code.scratch(np.float32, width) for _ in range(2))
        for row in code.range(self.size):
            pairs = zip(places, loop.outputs, strict=True)
            stored, *numbers = (place + row * view.strides[1] for place, view in pairs)
            lines = [self._down_columns(end, first_row + row) for end in self.ends]
            for first in teams.starts(code):
                ranges = (self._along_row(line, first, teams.size) for line in lines)
                scale, inverse, zero = loop.parameters(*ranges)
                found = scale, zero, inverse, zero
                for place, values in zip((*numbers, inverses, zeros), found, strict=True):
                    place.store(first, values)
            self.bytes.write_row(image, top + first_row + row, stored, inverses, zeros)

    def _find_ends(self, image: Pointer, top: Operand) -> None:
        code, x, rows, columns = self.code, self.loop.x, self.loop.rows, self.loop.columns
        teams = Tiles(columns.size, floor_power(min(self.lanes, columns.size)))
        for line in code.range(self.height):
            for at in code.range(0, self.pitch, self.lanes):
                for end, start in zip(self.ends, ENDS, strict=True):
                    end.store(line * self.pitch + at, code.value(start, None, self.lanes))
            for _ in provided(code, lies_inside(rows, top + line) if rows.is_padded else True):
                for first in teams.starts(code):
                    corner = image + offset((top + line, first), x.strides[1:])
                    found = self._pixel_ends(corner, teams.size)
                    for end, bits in zip(self.ends, found, strict=True):
                        end.store(line * self.pitch + columns.before + first, bits.view(end.dtype))

    def _pixel_ends(self, corner: Pointer, count: int) -> list[Operand]:
        """The lowest and the highest value of so many neighbouring pixels, a lane each."""
        code, x, depth = self.code, self.loop.x, self.depth
        if x.strides[2] != depth or depth > SHUFFLED_DEPTH or code.target.is_ram_scarce:
            pixels = ((n, corner + n * x.strides[2]) for n in code.range(count))
            return ranges_of(code, pixels, x._replace(shape=(depth,), strides=(1,)), count)
        values = corner.load(0, count * depth)
        channels: list[Operand] = [values[channel::depth] for channel in range(depth)]
        return [reduce(np.maximum, (c.view(end.dtype) for c in channels), end) for end in ENDS]

    def _down_columns(self, end: Pointer, row: Operand) -> Pointer:
        """One end of the range of each column that a row of windows covers."""
        code, rows = self.code, self.loop.rows
        line = code.scratch(end.dtype, self.pitch)
        for at in code.range(0, self.pitch, self.lanes):
            top = end + (row * rows.stride * self.pitch + at)
            line.store(at, self._greatest(top, rows.taps, rows.dilation * self.pitch, self.lanes))
        return line

    def _along_row(self, line: Pointer, first: Operand, count: int) -> Value:
        """The same for so many neighbouring windows, given their columns'."""
        columns = self.loop.columns
        start, span = line + first * columns.stride, (count - 1) * columns.stride + 1
        most = self._greatest(start, columns.taps, columns.dilation, span)
        return most[:: columns.stride].view(np.float32)

    def _greatest(self, start: Pointer, taps: int, apart: int, lanes: int) -> Value:
        most = self.code.variable(start.load(0, lanes))
        for tap, _ in unrolled(self.code, taps - 1, 1, 8):
            most.value = np.maximum(most.value, start.load((tap + 1) * apart, lanes))
        return self.code.value(most.value)

"""RESIZE_BILINEAR and RESIZE_NEAREST_NEIGHBOR."""

from collections.abc import Iterator

import numpy as np

from microinterp.kernels.codegen import Operand
from microinterp.kernels.kernel import (
    BOOL,
    FLOAT32,
    FLOATS,
    QUANTIZED,
    Kernel,
    dtypes,
    expect,
    expect_rank,
    expect_same_type,
    expect_type,
    register,
)
from microinterp.kernels.loops.loop import Loop
from microinterp.kernels.loops.movement.copy import Copy
from microinterp.kernels.loops.movement.resize import Bilinear, Blend, Nearest, SamplePoints
from microinterp.kernels.numerics.rounding import round_away
from microinterp.schema import Array, DType

MAX_SIDE = 1 << 21
"""From here on, a coordinate with ten bits of fraction leaves int32."""

FRACTION_BITS = 10
"""The precision of coordinates for int8 and int16."""


class Resize(Kernel):
    """SamplePoints NHWC images at a new height and width. Stored values keep their meaning."""

    signature = "input size"
    align_corners: bool = False
    half_pixel_centers: bool = False

    def sides(self) -> list[tuple[int, int]]:
        """Shape the output, and give the old and new extents of the rows and of the columns."""
        source, size = self.inputs
        expect_rank(source, 4)
        expect_same_type(source, self.output)
        expect_type(size, dtypes("int32"))
        expect(size.shape == (2,), f"{size} must hold a height and a width")
        old, new = list(source.shape[1:3]), self.values(size).tolist()
        expect(
            all(0 < side < MAX_SIDE for side in old + new),
            f"cannot resize {old} to {new}: each side must be from 1 to {MAX_SIDE - 1}",
        )
        self.output.shape = (source.shape[0], *new, source.shape[3])
        return list(zip(old, new, strict=True))

    def spans(self, old: int, new: int) -> tuple[int, int]:
        """A distance in the input, and the same distance in the output."""
        return (old - 1, new - 1) if self.align_corners and new > 1 else (old, new)

    def coordinates(self, old: int, new: int) -> Array:
        """Where each output lies, in float32, from the edge of the input's first pixel."""
        scale = np.divide(*self.spans(old, new), dtype=np.float32)
        places: Array = (np.arange(new, dtype=np.float32) + self.half_pixel_centers / 2) * scale
        return places

    def picking(self, rows: Array, columns: Array) -> Loop:
        source = self.inputs[0]
        places = zip((rows, columns), source.shape[1:3], strict=True)
        if all(old == 1 or np.array_equal(picks, np.arange(old)) for picks, old in places):
            return Copy(source, self.output)
        return Nearest(source, self.output, rows, columns)


def _indices(places: Array, old: int) -> Array:
    indices: Array = np.clip(places, 0, old - 1).astype(np.min_scalar_type(old))
    return indices


@register(
    "RESIZE_NEAREST_NEIGHBOR",
    dtypes=FLOATS | QUANTIZED | BOOL | dtypes("int32", "uint16", "uint32"),
)
class ResizeNearestNeighbor(Resize):
    """Each output pixel is a copy of the input pixel that it falls in."""

    def prepare(self) -> Iterator[Loop]:
        whole = round_away if self.align_corners else np.floor
        picks = (_indices(whole(self.coordinates(old, new)), old) for old, new in self.sides())
        yield self.picking(*picks)


@register("RESIZE_BILINEAR", dtypes=FLOAT32 | QUANTIZED)
class ResizeBilinear(Resize):
    """Each output pixel blends the four input pixels around it."""

    def prepare(self) -> Iterator[Loop]:
        source = self.inputs[0]
        expect(
            not (self.align_corners and self.half_pixel_centers),
            "align_corners and half_pixel_centers cannot both be set",
        )
        axes = [self._samples(old, new) for old, new in self.sides()]
        shares = [np.where(axis.lower == axis.upper, 0, axis.fractions) for axis in axes]
        bits = [_binary_places(share) for share in shares]
        if not any(bits):
            yield self.picking(axes[0].lower, axes[1].lower)
            return
        blend = Blend()
        # The peer blends uint8 in float32, which is exact while sums need no more than 24 bits.
        if source.dtype == np.uint8 and sum(bits) > 15:
            blend, shares = _RoundedFloats(), [axis.fractions for axis in axes]
        elif source.dtype.kind != "f":
            blend = _FixedPoint(source.dtype, *bits)
            shares = [np.ldexp(share, places) for share, places in zip(shares, bits, strict=True)]
        rows, columns = (
            axis._replace(fractions=share.astype(blend.dtype))
            for axis, share in zip(axes, shares, strict=True)
        )
        yield Bilinear(source, self.output, rows, columns, blend)

    def _samples(self, old: int, new: int) -> SamplePoints:
        if self.inputs[0].dtype.kind == "i":
            distance, steps = self.spans(old, new)
            step = ((distance << FRACTION_BITS) + steps // 2) // steps
            fixed = np.arange(new) * step + self.half_pixel_centers * (step // 2)
            places = fixed / (1 << FRACTION_BITS)
        else:
            places = self.coordinates(old, new)
        places = places - self.half_pixel_centers / 2
        lower = _indices(np.floor(places), old)
        return SamplePoints(
            lower, _indices(np.ceil(places), old), places - lower.astype(places.dtype)
        )


def _binary_places(fractions: Array) -> int:
    """How many bits after the point the longest of some fractions has."""
    ones = int(np.bitwise_or.reduce(np.ldexp(fractions, 62).astype(np.int64)))
    return 63 - (ones & -ones).bit_length() if ones else 0


class _FixedPoint(Blend):
    """Exact integers, as narrow as the fractions allow, rounded once with ties away from zero."""

    def __init__(self, stored: DType, row_bits: int, column_bits: int) -> None:
        needed = 8 * stored.itemsize + row_bits + column_bits
        self.dtype = np.dtype(f"{stored.kind}{2 if needed <= 16 else 4 if needed <= 32 else 8}")
        self.row_bits, self.column_bits = row_bits, column_bits

    def across(self, left: Operand, right: Operand, fraction: Operand) -> Operand:
        left = left.astype(self.dtype)
        return (left << self.column_bits) + (right.astype(self.dtype) - left) * fraction

    def down(self, top: Operand, bottom: Operand, fraction: Operand) -> Operand:
        bits = self.row_bits + self.column_bits
        total = top * ((1 << self.row_bits) - fraction) + bottom * fraction
        if self.dtype.kind == "i":
            total += total >> 8 * self.dtype.itemsize - 1
        return (total + (1 << bits - 1)) >> bits


class _RoundedFloats(Blend):
    """uint8 in float32, where the order of the peer's products and sums decides near-ties."""

    is_separable = False

    def corners(self, pixels: list[Operand], fy: Operand, fx: Operand) -> Operand:
        top_left, top_right, low_left, low_right = (x.astype(np.float32) for x in pixels)
        left = top_left * (1 - fy) * (1 - fx) + low_left * fy * (1 - fx)
        return (left + top_right * (1 - fy) * fx + low_right * fy * fx + 0.5).astype(np.int32)

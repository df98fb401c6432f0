"""How a convolution is cut up for registers and caches."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from microinterp.kernels.codegen import Target
from microinterp.kernels.loops.conv.base import WindowedProduct
from microinterp.kernels.loops.conv.simd.formats import OperandFormat
from microinterp.memory.sizes import ceil_div

IN_FLIGHT = 8
"""The independent sums that keep a core's multipliers busy."""

STAGE_STEPS = 4
"""Roughly what finishing a vector of sums costs, in multiplications."""

MOST_ROWS = 16
"""The height of the tallest tile."""

HALVES = 3
"""Channels that fill so many half vectors are all spread, and the three then share each load."""

NEAR_BYTES = 28 << 10
"""The weights that stay in the nearest cache from one tile to the next."""

FAR_BYTES = 256 << 10
"""So many seldom stay in the second-level cache, beside all else."""

WAY_BYTES = 4096
"""Lines that lie a multiple of this apart share a set of the nearest cache."""

STREAMED_PIXELS = 192
"""Where weights come from afar, so many pixels use a panel while the next one arrives."""

SHARED_BYTES, USUAL_ROWS = 16 << 10, 120
"""A matrix of this size that signatures share gets the panels that suit so many rows."""

BAND_BYTES = 24 << 10, 256 << 10
"""The least and most input and output in one band."""


def balanced(total: int, most: int) -> int:
    """The smallest size that covers `total` in as few parts as `most` does."""
    return ceil_div(total, ceil_div(total, most))


def is_shared(loop: WindowedProduct, target: Target) -> bool:
    """Whether other signatures may multiply by the same large matrix."""
    is_matrix = loop.has_fixed_weights and loop.is_pointwise
    return target.shares_weights and is_matrix and loop.weights.nbytes >= SHARED_BYTES


def _is_halved(loop: WindowedProduct, form: OperandFormat, target: Target, spread: int) -> bool:
    """Whether all the channels are spread, and not only those past the last whole vector."""
    return spread == 2 and not form.kernel and ceil_div(2 * loop.y.shape[3], target.lanes) == HALVES


class GemmTiling(NamedTuple):
    """A tile is `rows` by `columns` pixels by `vectors` of channels, all held in registers.

    With few channels, `fold` neighbouring pixels count as one that has all their channels and a
    wider window. Tiles and bands at the far edges step back to overlap their neighbours, so there
    is one size of each.
    """

    fold: int
    rows: int
    columns: int
    vectors: int
    band: int
    cycles: float
    shares_channels: bool
    """Threads divide the channels, and not the bands."""
    streams_weights: bool
    """They are too many to stay in the cache from one band to the next."""
    spread: int
    apart: int
    """So many last channels stand apart, with `spread` lanes each."""

    @classmethod
    def of(
        cls,
        loop: WindowedProduct,
        form: OperandFormat,
        target: Target,
        passes: int = 1,
        may_fold: bool = True,
    ) -> "GemmTiling":
        """With several `passes`, a tile meets so many sets of weights before the next tile."""
        batches, height, width, channels = loop.y.shape
        shapes = [(fold, 1) for fold in (_folds(loop, target) if may_fold else [1])]
        shapes += [
            (1, spread) for spread in (2, 4) if passes == 1 and _spreads(loop, form, target, spread)
        ]
        fold, spread = min(shapes, key=lambda shape: _pixel_cost(loop, form, target, *shape))
        tiles = partial(_tiles, loop, form, target, fold, spread, passes)
        usual = min(tiles(USUAL_ROWS, 1))[1] if is_shared(loop, target) else None
        cost, vectors, rows, columns = min(t for t in tiles(height, width) if usual in (None, t[1]))
        cycles = batches * cost * (_steps(loop, form, fold) + STAGE_STEPS) / 2
        weight_bytes = loop.weights.size // loop.weights.shape[0] * form.weight_type.itemsize
        x_row = loop.columns.extent() * loop.x.shape[3] * loop.rows.stride * form.x_type.itemsize
        row_bytes = max(x_row + width * channels * loop.y.dtype.itemsize, 1)
        is_heavy = weight_bytes > 2 * height * row_bytes or height < target.threads * rows
        blocks = channels // (vectors * target.lanes)
        shares_channels = batches == 1 and is_heavy and blocks >= target.threads > 1
        teams = target.threads if batches < target.threads and not shares_channels else 1
        # Each band reads all the weights, and its neighbours' rows again.
        band_bytes = min(max(weight_bytes, BAND_BYTES[0]), BAND_BYTES[1])
        wanted = max(band_bytes // row_bytes, 3 * (loop.rows.reach - 1), rows)
        if streams_weights := weight_bytes >= FAR_BYTES:
            wanted = max(wanted, STREAMED_PIXELS // width)
        band = band_height(height, rows, wanted, teams)
        apart = channels if _is_halved(loop, form, target, spread) else channels % target.lanes
        sizes = fold, rows, columns, vectors, band
        return cls(*sizes, cycles, shares_channels, streams_weights, spread, apart * (spread > 1))


def _tiles(
    loop: WindowedProduct,
    form: OperandFormat,
    target: Target,
    fold: int,
    spread: int,
    passes: int,
    height: int,
    width: int,
) -> Iterator[tuple[float, int, int, int]]:
    """Each tile that fits the registers: (its cost over an image, vectors, rows, columns)."""
    channels = loop.y.shape[3]
    needed = max(ceil_div(channels * fold, target.lanes) - (spread > 1), 1)
    if halved := _is_halved(loop, form, target, spread):
        needed = HALVES
    # A temporary for the input, and another where multiplying and adding are two steps.
    spare = (1 if loop.is_float or form.group == 4 else 2) + target.reserved_vectors
    if _pays_for_masks(loop, target, fold):
        spare += needed
    sum_bytes = loop.sum_type.itemsize if form.group == 1 else 4
    registers = (target.vector_registers - spare) * 4 // sum_bytes
    for vectors in [needed] if fold > 1 or halved else range(1, min(needed, IN_FLIGHT) + 1):
        # A tile of one vector has so many pixels that they push its weights out of the cache.
        panel = max(vectors, min(needed, 2)) * _steps(loop, form, fold) * target.vector_bytes
        is_far = passes * panel > NEAR_BYTES
        pixels, (whole, rest) = max(registers // vectors - 1, 1), divmod(needed, vectors)
        cost: Callable[[int, int, bool], float] = _step_cost
        if form.kernel and not _pays_for_masks(loop, target, fold):
            pixels = form.kernel.most_pixels(vectors)
            cost = partial(form.kernel.step_cost, form, _steps(loop, form, fold))
        for columns in range(1, min(pixels, width // fold) + 1):
            for tallest in range(1, min(pixels // columns, MOST_ROWS, height) + 1):
                rows = balanced(height, tallest)
                step = whole * cost(rows * columns, vectors, is_far)
                step += cost(rows * columns, rest, is_far) if rest else 0
                if halved:
                    step /= spread
                elif spread > 1 and channels > target.lanes:
                    step += cost(rows * columns, 1, is_far) / spread
                tiles = ceil_div(height, rows) * ceil_div(width, columns * fold)
                step *= _crowding(loop, form, target, rows if passes == 1 else 1, columns, fold)
                yield tiles * step, vectors, rows, columns


def _crowding(
    loop: WindowedProduct, form: OperandFormat, target: Target, rows: int, columns: int, fold: int
) -> float:
    """How much slower a tile is, if its pixels leave the weights no room in a set of the cache."""
    pixel = loop.x.shape[3] * form.x_type.itemsize
    strides = loop.rows.stride * loop.columns.extent() * pixel, fold * loop.columns.stride * pixel
    pairs = zip((rows, columns), strides, strict=True)
    lines = math.prod(ceil_div(n * math.gcd(stride, WAY_BYTES), WAY_BYTES) for n, stride in pairs)
    return 1 + max(lines + 2 - target.cache_ways, 0) / 4 if target.cache_ways else 1


def band_height(height: int, rows: int, wanted: int, teams: int) -> int:
    """The height near `wanted`, in whole tiles, with which the busiest team computes least."""
    tiles = ceil_div(min(wanted, ceil_div(height, teams)), rows)
    sizes = (min(count * rows, height) for count in range(ceil_div(tiles, 2), 3 * tiles // 2 + 1))

    def cost(band: int) -> float:
        return ceil_div(ceil_div(height, band), teams) * (ceil_div(band, rows) + 0.1)

    return min(sizes, key=cost)


def _step_cost(pixels: int, vectors: int, is_far: bool) -> float:
    """One step along the window: its multiplications or its loads, and a little for each load."""
    loads = pixels + vectors * (2 if is_far else 1)
    return (
        max(pixels * vectors, loads)
        + 0.2 * loads
        + 0.5
        + 0.1 * max(IN_FLIGHT - pixels * vectors, 0)
    )


def _folds(loop: WindowedProduct, target: Target) -> range:
    width, channels = loop.y.shape[2:]
    if not loop.has_fixed_weights or loop.columns.dilation > 1:
        return range(1, 2)
    return range(1, max(min(4 * target.lanes // channels, width), 1) + 1)


def _pays_for_masks(loop: WindowedProduct, target: Target, fold: int) -> bool:
    """Folded floats skip the inputs outside a lane's window, which only masks do for free."""
    return loop.is_float and fold > 1 and not target.has_masks


def _steps(loop: WindowedProduct, form: OperandFormat, fold: int, spread: int = 1) -> int:
    taps, group = loop.columns.taps + (fold - 1) * loop.columns.stride, form.group * spread
    runs = taps if loop.columns.dilation > 1 else 1
    return loop.rows.taps * runs * ceil_div(taps // runs * loop.x.shape[3], group)


def _spreads(loop: WindowedProduct, form: OperandFormat, target: Target, spread: int) -> bool:
    run = loop.x.shape[3] * (loop.columns.taps if loop.columns.dilation == 1 else 1)
    channels = loop.y.shape[3]
    return (
        loop.has_fixed_weights
        and 0 < channels % target.lanes * spread <= target.lanes
        # Tiles of one vector wait on their loads, so halving one of only two gains nothing.
        and (spread > 2 or channels > 2 * target.lanes or _is_halved(loop, form, target, spread))
        and (form.kernel is None or form.kernel.can_spread)
        and not (loop.is_float and run % spread)
        and form.group * form.x_type.itemsize == loop.sum_type.itemsize == 4
        and not loop.weight_zero + form.weight_shift
    )


def _pixel_cost(
    loop: WindowedProduct, form: OperandFormat, target: Target, fold: int, spread: int
) -> float:
    width, channels = loop.y.shape[2:]
    steps = _steps(loop, form, fold)
    cost: float = ceil_div(channels * fold, target.lanes) * (steps + STAGE_STEPS)
    if _pays_for_masks(loop, target, fold):
        cost *= 1.25
    if _is_halved(loop, form, target, spread):
        cost = HALVES * (_steps(loop, form, fold, spread) + STAGE_STEPS)
    elif spread > 1:  # Each of its multiplications needs a load, and its lanes need adding up.
        cost += 1.2 * _steps(loop, form, fold, spread) + 2 * spread - steps
    return cost * ceil_div(width, fold) * (1 + 0.01 * fold)

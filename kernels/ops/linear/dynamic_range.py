"""Dynamic-range products: int8 weights, and float inputs that are quantised in each inference.

Each window of the input has its own scale and zero point, so no output depends on values outside
it. The reference kernels instead give a whole image one scale, and often no zero point.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from microinterp.kernels.codegen import Operand
from microinterp.kernels.loops.conv.base import WindowedProduct
from microinterp.kernels.loops.conv.convolution import Convolution, matrix_product
from microinterp.kernels.loops.conv.requantize.reference import Stage
from microinterp.kernels.loops.elementwise import Map
from microinterp.kernels.loops.loop import Loop
from microinterp.kernels.loops.reduction.row_quantization import (
    QuantizeRows,
    ReferenceQuantizeRows,
)
from microinterp.kernels.loops.view import View
from microinterp.kernels.loops.window import WindowAxis
from microinterp.kernels.loops.windowed import windows_on
from microinterp.kernels.numerics.activation_range import bounded
from microinterp.kernels.ops.linear.narrow import block_totals, needs_floats
from microinterp.kernels.ops.reduction.windows import padded_for
from microinterp.memory import Tensor
from microinterp.schema import Array

Product: TypeAlias = Callable[[View, View], Iterable[Loop]]
"""Gives the loops that multiply an int8 x by the weights, into plain integer sums."""

WINDOW_COST, RUN_COST, INPUT_COST = 1024, 256, 8
"""The products that repay quantising a window, each run of neighbours in it, and each input."""

WHOLE_VECTORS = 16
"""Where a pixel's channels are a multiple of this, a window's runs cost nothing of their own."""

MOST_OVERLAP = 32
"""How many windows may each keep their own copy of an input."""


class WeightScales(Stage):
    """Marks a product of floats and int8 weights, which `dynamic_range` has yet to work out."""

    def __init__(
        self, scales: Array, bias: Array | None, low: float = -math.inf, high: float = math.inf
    ) -> None:
        super().__init__(bias, low, high)
        self.scales = scales.astype(np.float32)

    def narrowed(self, channels: slice | Array) -> "WeightScales":
        scales = self.scales if len(self.scales) == 1 else self.scales[channels]
        return WeightScales(scales, super().narrowed(channels).bias, self.low, self.high)


def dynamic_range(loops: Iterable[Loop]) -> Iterator[Loop]:
    """The loops, with each product that ends in `WeightScales` replaced by ones that can run."""
    for loop in loops:
        if isinstance(loop, WindowedProduct) and isinstance(loop.stage, WeightScales):
            yield from (_in_integers if _repays_quantizing(loop) else _in_floats)(loop, loop.stage)
        else:
            yield loop


def _repays_quantizing(loop: WindowedProduct) -> bool:
    if not (isinstance(loop, Convolution) and loop.y.size) or needs_floats(loop.weights.tensor):
        return False
    channels, depth = loop.y.shape[3], math.prod(loop.weights.shape[2:])
    # Long windows are copied only where that takes less memory than float weights would.
    room = max(MOST_OVERLAP * loop.x.size, 4 * loop.weights.size)
    fits = loop.y.size // channels * depth <= room
    runs = loop.rows.taps * (1 if loop.columns.dilation == 1 else loop.columns.taps)
    if runs > 1 and not loop.x.shape[3] % WHOLE_VECTORS:
        runs = 0
    return fits and channels * depth > WINDOW_COST + RUN_COST * runs + INPUT_COST * depth


def _in_floats(loop: WindowedProduct, stage: WeightScales) -> Iterator[Loop]:
    stored, blocks = loop.weights.array(), loop.weights.tensor.blocks
    real = blocks.real(stored) if blocks else stored * stage.scales[:, None, None, None]
    weights = View.constant(real)
    plain = Stage(stage.bias, stage.low, stage.high)
    yield type(loop)(loop.x, weights, loop.y, loop.rows, loop.columns, plain)


def _in_integers(loop: WindowedProduct, stage: WeightScales) -> Iterator[Loop]:
    x, y, rows, columns = loop.x, loop.y, loop.rows, loop.columns
    # The zero point is known only at run time, so the padding comes first.
    x = yield from padded_for(x, {1: rows, 2: columns}, 0)
    shape = (*loop.weights.shape[:2], 1, 1, depth := math.prod(loop.weights.shape[2:]))
    weights = loop.weights.try_reshape(shape) or View.constant(loop.weights.array().reshape(shape))
    sum_type = np.int32 if depth * 255 * 128 < 1 << 31 else np.int64
    if (totals := block_totals(weights)) is None:
        totals = weights.array().sum(axis=(2, 3, 4), dtype=sum_type)

    def product(stored: View, sums: View) -> Iterator[Loop]:
        height, width = map(WindowAxis.identity, y.shape[1:3])
        patches = stored.reshape(*y.shape[:3], depth)
        yield Convolution(patches, weights, sums, height, width, Stage())

    yield from quantized_product(
        product,
        QuantizeRows(windows_on(x, rows, columns), 3),
        y,
        weight_scales=stage.scales,
        weight_sums=View.constant(totals.reshape(shape[0], 1, 1, shape[1])),
        bias=None if stage.bias is None else View.constant(stage.bias),
        bounds=(stage.low, stage.high),
    )


@dataclass(frozen=True)
class _RealSums:
    """The formula from integer sums to real values. Its operands are as `quantized_product` has."""

    has_zero_points: bool
    has_bias: bool
    scales_in_turn: bool
    bounds: tuple[float, float]

    def __call__(
        self, total: Operand, scale: Operand, weight_scale: Operand, *rest: Operand
    ) -> Operand:
        if self.has_zero_points:
            total = total - rest[0].astype(total.dtype, copy=False) * rest[1]
        real = total.astype(np.float32)
        real = real * weight_scale * scale if self.scales_in_turn else real * (weight_scale * scale)
        return bounded(real + rest[-1] if self.has_bias else real, *self.bounds)


def quantized_product(
    product: Product,
    quantize: QuantizeRows,
    y: View,
    *,
    weight_scales: Array,
    weight_sums: View | None,
    bias: View | None,
    bounds: tuple[float, float] = (-np.inf, np.inf),
    scales_in_turn: bool = False,
) -> Iterator[Loop]:
    """y = product(what `quantize` gives) + bias, in real values.

    `weight_sums` is the product of all ones, and is needed where rows have zero points.
    `scales_in_turn` multiplies by the two scales one after the other, and not by their product.
    """
    stored, *per_row = quantize.outputs
    lead = stored.shape[: quantize.row_axes]
    scales, zero_points = (v.reshape(*lead, *[1] * (len(y.shape) - len(lead))) for v in per_row)
    sums = View.of(Tensor(np.int32 if weight_sums is None else weight_sums.dtype, y.shape))
    yield quantize
    yield from product(stored, sums)
    formula = _RealSums(weight_sums is not None, bias is not None, scales_in_turn, bounds)
    operands = [sums, scales, View.constant(weight_scales, np.float32)]
    operands += [] if weight_sums is None else [zero_points, weight_sums]
    yield Map(formula, operands + ([] if bias is None else [bias]), y)


def reference_matrix_product(
    x: View, weights: Array, y: View, stage: WeightScales, asymmetric: bool
) -> Iterator[Loop]:
    """y[row, unit] from floats x[row, depth] and int8 weights[unit, depth]."""
    matrix = View.constant(weights)
    return quantized_product(
        lambda stored, sums: [matrix_product(stored, matrix, sums, Stage())],
        ReferenceQuantizeRows(x, 1, asymmetric),
        y,
        weight_scales=stage.scales,
        weight_sums=View.constant(weights.sum(axis=1, dtype=np.int32)) if asymmetric else None,
        bias=None if stage.bias is None else View.constant(stage.bias),
    )

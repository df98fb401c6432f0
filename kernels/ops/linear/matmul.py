"""FULLY_CONNECTED and BATCH_MATMUL."""

import math
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from microinterp.kernels.kernel import QUANTIZED, dtypes, expect, expect_rank, register
from microinterp.kernels.loops.conv.convolution import matrix_product
from microinterp.kernels.loops.conv.requantize.reference import Rounding, Stage
from microinterp.kernels.loops.loop import Loop
from microinterp.kernels.loops.movement.copy import Copy
from microinterp.kernels.loops.view import View
from microinterp.kernels.numerics.rounding import saturate
from microinterp.kernels.ops.elementwise.base import broadcast_shape
from microinterp.kernels.ops.linear.base import PRODUCT_TYPES, ProductKernel, dense
from microinterp.memory import Tensor
from microinterp.schema import Array, DType, Quantization

FEW_LINES = 8
"""Fewer rows or units than this fill no tile, so stacking them repays a copy."""


class MatrixKernel(ProductKernel):
    asymmetric_quantize_inputs: bool = False

    @property
    def zero_points(self) -> tuple[int, int]:
        quantization = self.weights.quantization
        is_offset = self.x.is_quantized and quantization and not quantization.per_channel
        return self.x.zero_point, self.weights.zero_point if is_offset else 0


@register("FULLY_CONNECTED", dtypes=PRODUCT_TYPES)
class FullyConnected(MatrixKernel):
    """Weights are [unit, depth]. The input is read as rows of that depth."""

    keep_num_dims: bool = False
    weights_format: str = "DEFAULT"

    def prepare(self) -> Iterable[Loop]:
        x, found = self.x, self.weights_format
        expect(found == "DEFAULT", f"weights format {found} is not supported; convert it again")
        expect_rank(self.weights, 2)
        units, depth = self.weights.shape
        fits = x.shape[-1:] == (depth,) if self.keep_num_dims else x.size % max(depth, 1) == 0
        expect(depth and fits, f"{x} does not divide into rows of {depth}, as {self.weights} needs")
        rows = x.size // depth
        self.output.shape = (*x.shape[:-1], units) if self.keep_num_dims else (rows, units)
        return self.multiply(
            View.of(x).reshape(rows, depth), View.of(self.output).reshape(rows, units)
        )

    def product(self, x: View, y: View, stage: Stage) -> Iterable[Loop]:
        return [matrix_product(x, View.of(self.weights), y, stage, self.zero_points)]

    def rounding(self) -> Rounding:
        is_micro = self.match == "micro" and self.x.dtype != np.uint8
        return super().rounding() if is_micro or self.is_circle else "float64"

    def output_types(self) -> frozenset[DType]:
        return dtypes(self.x.dtype, "int16") if self.x.is_quantized else super().output_types()

    def weight_sums(self, y: View) -> View | None:
        sums = self.weights.data.sum(axis=1, dtype=np.int32)
        return View.constant(sums) if self.asymmetric_quantize_inputs else None

    def weight_scales(self, channels: int) -> Array:
        is_blockwise = self.weights.blocks and self.is_dynamic_range
        return np.ones(1) if is_blockwise else super().weight_scales(channels)


def _widen(x: Tensor, output_type: DType) -> Tensor | None:
    """A quantised constant in floats, if the output is, or as int16 on one scale.

    No output stage could apply a scale for each of its channels.
    """
    if not (x.is_constant and x.is_quantized and x.quantization):
        return None
    if not (output_type == np.float32 or (output_type in QUANTIZED and x.quantization.per_channel)):
        return None
    scales, zero_points = x.quantization.along(x.rank)
    expect(np.all(np.isfinite(scales)), f"{x} needs finite scales")
    real = (x.data - zero_points) * scales.astype(np.float64)
    if output_type == np.float32:
        return Tensor.constant(real.astype(np.float32), name=x.name)
    scale = np.float32(np.abs(real).max(initial=0) / np.iinfo(np.int16).max) or np.float32(1)
    steps = saturate(np.rint(real / scale), np.int16)
    return Tensor.constant(steps, Quantization.of(scale, 0), name=x.name)


@register("BATCH_MATMUL", dtypes=PRODUCT_TYPES - dtypes("uint8"))
class BatchMatMul(MatrixKernel):
    """The product of the last two axes, either of them transposed. The other axes broadcast."""

    signature = "input weights"

    adj_x: bool = False
    adj_y: bool = False

    @cached_property
    def _widened(self) -> Tensor | None:
        return _widen(self.inputs[0], self.output.dtype)

    @property
    def x(self) -> Tensor:
        return self._widened or self.inputs[0]

    @property
    def weight_axis(self) -> int:  # type: ignore[override]
        return -2 if self.adj_y else -1

    def prepare(self) -> Iterable[Loop]:
        expect(
            min(self.x.rank, self.weights.rank) >= 2, f"{self.x} and {self.weights} need two axes"
        )
        left, right = View.of(self.x), self._matrices()
        left = left.swapped() if self.adj_x else left
        (rows, depth), (units, needed) = left.shape[-2:], right.shape[-2:]
        expect(0 < depth == needed, f"{self.x} has depth {depth}, and {self.weights} has {needed}")
        lead = broadcast_shape([self.x, self.weights], ignored=2)
        self.output.shape = (*lead, rows, units)
        loops: list[Loop] = []
        x = left.broadcast_to((*lead, rows, depth))
        x = dense(x, loops) if self.is_dynamic_range else x
        return [*loops, *self.multiply(x, View.of(self.output), row_axes=len(lead) + 1)]

    def product(self, x: View, y: View, stage: Stage) -> Iterable[Loop]:
        """Matrices that meet one and the same may stack, as more rows or as more units."""
        if not y.size:
            return []
        (*lead, rows, units), depth, loops = y.shape, x.shape[-1], list[Loop]()
        right, axes = self._matrices().broadcast_to((*lead, units, depth)), range(len(lead))
        stacks_rows = rows < FEW_LINES or self.weights.size == units * depth
        stacks_units = (
            units < FEW_LINES
            and not self.weights.is_constant
            and all(len(t) == 1 for t in stage.tables)
        )
        down = [a for a in axes if stacks_rows and (lead[a] == 1 or not right.strides[a])]
        across = [a for a in axes if stacks_units and a not in down and not x.strides[a]]
        apart = [a for a in axes if a not in down + across]
        order = (*apart, *down, len(lead), *across, len(lead) + 1)
        count, height, width = (math.prod(lead[a] for a in kind) for kind in (apart, down, across))

        for axis in across:
            x = x.narrow(axis, 0, 1)
        for axis in down:
            right = right.narrow(axis, 0, 1)
        x = dense(x.transpose(order), loops).reshape(count, height * rows, depth)
        right = right.transpose((*apart, *down, *across, len(lead), len(lead) + 1))
        shape = (count, width * units, depth)
        weights = right.try_reshape(shape) or dense(right, loops).reshape(*shape)
        y = y.transpose(order)
        stacked = y if y.is_dense else View.of(Tensor(y.dtype, y.shape))
        sums = stacked.reshape(count, height * rows, width * units)
        loops.append(matrix_product(x, weights, sums, stage, self.zero_points))
        return loops if stacked is y else [*loops, Copy(stacked, y)]

    def output_types(self) -> frozenset[DType]:
        is_bytes = self.inputs[0].dtype == np.int8 and self.x.dtype != np.float32
        return dtypes("int8", "int32") if is_bytes else super().output_types()

    def weight_sums(self, y: View) -> View | None:
        sums = self._matrices().array().sum(axis=-1, dtype=np.int32)[..., None, :]
        return View.constant(sums) if self.asymmetric_quantize_inputs else None

    def _matrices(self) -> View:
        """The second operand as [..., unit, depth]."""
        return View.of(self.weights) if self.adj_y else View.of(self.weights).swapped()

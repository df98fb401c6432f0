"""What the convolution and depthwise loops share: operands, bounds and the way out."""

import math
from functools import cached_property
from typing import Self

import numpy as np

from microinterp.kernels.codegen import Formula, Operand
from microinterp.kernels.loops.conv.requantize.reference import Rescale, Stage
from microinterp.kernels.loops.edges import trimmed
from microinterp.kernels.loops.elementwise import Map
from microinterp.kernels.loops.numpy.blocks import MOST_TEMPORARY, cut
from microinterp.kernels.loops.view import View
from microinterp.kernels.loops.window import WindowAxis
from microinterp.kernels.loops.windowed import WindowedLoop
from microinterp.memory import Tensor
from microinterp.schema import Array, DType


class WindowedProduct(WindowedLoop):
    """y = stage(the sum over a window of (x - its zero point) * (weights - theirs)).

    x and y are [batch, row, column, channel], with neighbouring channels side by side. Padding
    holds x's zero point. The weights are [1 or batch, output channel, row, column, input channel].
    """

    def __init__(
        self,
        x: View,
        weights: View,
        y: View,
        rows: WindowAxis,
        columns: WindowAxis,
        stage: Stage,
        zero_points: tuple[int, int] = (0, 0),
    ) -> None:
        (rows, top), (columns, left) = trimmed(rows), trimmed(columns)
        weights = weights.narrow(2, top, rows.taps).narrow(3, left, columns.taps)
        if isinstance(stage, Rescale) and not (stage.rises or zero_points[1]):
            weights, stage = _mirrored(weights, stage)
        super().__init__([x, weights], [y])
        self.rows, self.columns, self.stage = rows, columns, stage
        self.x_zero, self.weight_zero = zero_points
        self.stage_type = y.dtype
        self.epilogue: Formula | None = None
        """Gives y from the stage's result and `extras`, which have y's shape."""

    @property
    def macs(self) -> int:
        return self.y.size * math.prod(self.weights.shape[2:])

    @property
    def weights(self) -> View:
        return self.inputs[1]

    @property
    def extras(self) -> tuple[View, ...]:
        return self.inputs[2:]

    @property
    def y(self) -> View:
        return self.outputs[0]

    @property
    def is_pointwise(self) -> bool:
        """Whether each output pixel reads just its own input pixel."""
        return self.rows.is_identity and self.columns.is_identity

    @property
    def is_float(self) -> bool:
        return self.x.dtype.kind == "f"

    @property
    def has_fixed_weights(self) -> bool:
        """Whether the weights can be packed ahead of time."""
        return self.weights.is_constant and self.weights.shape[0] == 1

    @property
    def bias(self) -> Array:
        """Each output channel's bias, as float32 or int64."""
        bias = np.zeros(self.y.shape[3]) if self.stage.bias is None else self.stage.bias
        return bias.astype(np.float32 if self.is_float else np.int64)

    @cached_property
    def product_range(self) -> tuple[Array, Array]:
        """The least and greatest that each channel's integer products, or any of them, sum to."""
        x_low, x_high = _centred_limits(self.x.dtype, self.x_zero)
        if self.weights.is_constant:
            up, down = self._signed_sums()
        else:
            depth = np.full(self.y.shape[3], math.prod(self.weights.shape[2:]))
            down, up = (depth * w for w in _centred_limits(self.weights.dtype, self.weight_zero))
        return up * x_low + down * x_high, up * x_high + down * x_low

    def _signed_sums(self) -> tuple[Array, Array]:
        """Each channel's sum of its positive centred weights, and of its negative ones."""
        weights = self.weights.array()
        up, total = np.zeros((2, *weights.shape[:2]), np.int64)
        for index in cut(weights.shape, MOST_TEMPORARY):
            centred = np.subtract(weights[index], self.weight_zero, dtype=np.int32)
            total[index[:2]] += centred.sum(axis=(2, 3, 4), dtype=np.int64)
            up[index[:2]] += np.maximum(centred, 0).sum(axis=(2, 3, 4), dtype=np.int64)
        return up.max(axis=0), (total - up).min(axis=0)

    @property
    def sum_range(self) -> tuple[Array, Array]:
        """The same with the bias, in float64, which no bias overflows."""
        low, high = self.product_range
        return low + self.bias.astype(np.float64), high + self.bias.astype(np.float64)

    @cached_property
    def bound(self) -> int:
        """No sum of integers, with its bias, is larger in magnitude. For floats it is 0."""
        return 0 if self.is_float or not self.y.size else int(np.abs(self.sum_range).max())

    @cached_property
    def sum_type(self) -> DType:
        if self.is_float:
            return np.dtype(np.float32)
        # The types alone settle most layers, without a look at the weights.
        operands = (self.x.dtype, self.x_zero), (self.weights.dtype, self.weight_zero)
        product = math.prod(max(map(abs, _centred_limits(*operand))) for operand in operands)
        bias = np.abs(self.bias.astype(np.float64)).max(initial=0)
        is_narrow = product * math.prod(self.weights.shape[2:]) + bias < 1 << 31
        return np.dtype(np.int32 if is_narrow or self.bound < 1 << 31 else np.int64)

    def starting_sums(self, input_zero: int, weights: Array | None = None) -> Array:
        """The bias. With fixed weights it also takes off what inputs of `input_zero` would add."""
        if not (self.has_fixed_weights and input_zero):
            return self.bias.astype(self.sum_type)
        weights = (self.weights.array() if weights is None else weights)[0]
        # Sums in 32 bits take a third of the time.
        dtype = np.int32 if weights[0].size << 8 * weights.itemsize < 1 << 31 else np.int64
        totals = weights.sum(axis=(1, 2, 3), dtype=dtype).astype(np.int64)
        totals -= self.weight_zero * weights[0].size
        return np.asarray(self.bias - input_zero * totals).astype(self.sum_type)

    def flattened(self, axis: int) -> Self | None:
        """With all the pixels of y and `extras` along one axis, if strides allow. x stays."""
        shape = [1, 1, 1, self.y.shape[3]]
        shape[axis] = math.prod(self.y.shape[:3])
        flat = [view for v in (self.y, *self.extras) if (view := v.try_reshape(tuple(shape)))]
        if len(flat) <= len(self.extras):
            return None
        return self.replace(inputs=(*self.inputs[:2], *flat[1:]), outputs=(flat[0],))

    def input_rows(self, rows: range) -> list[range | None]:
        return [self.rows.cut(rows)[1], None, *[rows] * len(self.extras)]

    def cut(self, rows: range) -> Self:
        return super().cut(rows).replace(rows=self.rows.cut(rows)[0])

    def followed_by(self, step: Map) -> Self | None:
        """One loop that applies `step` to this one's output on its way out, if shapes allow."""
        y, previous, known = self.y, self.epilogue, len(self.extras)
        ours = [view.tensor is y.tensor for view in step.inputs]
        fits = y.is_whole and len(step.outputs) == 1 and step.outputs[0].size == y.size
        if not fits or any(
            v.tensor is y.tensor and not (v.is_whole and v.dtype == y.dtype) for v in step.inputs
        ):
            return None
        others = [view for view in step.views if view.tensor is not y.tensor]
        shaped = [view for view in (v.try_reshape(y.shape) for v in others) if view is not None]
        if len(shaped) < len(others) or any(
            v.strides[3] not in (0, 1) for v in shaped if y.shape[3] > 1
        ):
            return None
        formula, passed_type = step.formula, y.dtype

        def epilogue(result: Operand, *extras: Operand) -> Operand:
            if previous:
                result = previous(result, *extras[:known]).astype(passed_type)
            rest = iter(extras[known:])
            return formula(*(result if is_ours else next(rest) for is_ours in ours))

        inputs = (*self.inputs, *shaped[:-1])
        return self.replace(inputs=inputs, outputs=(shaped[-1],), epilogue=epilogue)


def _mirrored(weights: View, stage: Rescale) -> tuple[View, Rescale]:
    """Move negative scales, which folded batch norms leave, into the weights where they can go."""
    if not (weights.is_constant and weights.dtype == np.int8) or stage.rounding == "short":
        return weights, stage
    negative = stage.factors < 0
    if np.any(weights.array()[:, negative] == -128):
        return weights, stage
    twin = weights._replace(tensor=Tensor.constant(weights.tensor.data.copy()))
    twin.array()[:, negative] = -weights.array()[:, negative]
    return twin, stage.mirrored()


def _centred_limits(dtype: DType, zero_point: int) -> tuple[int, int]:
    limits = np.iinfo(dtype)
    return min(limits.min - zero_point, 0), max(limits.max - zero_point, 0)

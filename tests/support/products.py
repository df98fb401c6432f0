"""Random one-operator models of convolutions and matrix products, in every weight form."""

import zlib
from dataclasses import replace

import numpy as np

from microinterp.schema import one_operator
from support.tensors import constant, random_values, tensor

CHANNELS = (1, 2, 3, 5, 8, 12, 16, 17, 24, 32, 40, 67, 96)


class Case:
    """Draws operands whose scales keep most outputs off the ends of their range."""

    def __init__(self, dtype, seed, hybrid=False, late=False, int4=False):
        self.dtype = np.dtype(dtype)
        self.rng = np.random.default_rng([seed, zlib.crc32(self.dtype.name.encode())])
        self.hybrid, self.late, self.int4 = hybrid, late, int4
        self.scale = float(np.float32(self.rng.uniform(0.01, 0.1)))
        self.fed = []
        """The values of the weights and bias, where they are inputs."""

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def side(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def activation(self):
        return self.pick("NONE", "NONE", "RELU", "RELU", "RELU6", "RELU_N1_TO_1")

    def input(self, shape, scale=None):
        if self.dtype.kind == "f":
            return tensor(self.dtype, shape)
        low, high = np.iinfo(self.dtype).min, np.iinfo(self.dtype).max
        zero_point = 0 if self.dtype == np.int16 else self.pick(low, self.side(low, high))
        return tensor(self.dtype, shape, scale or self.scale, zero_point)

    def filters(self, shape, axis, depth, per_channel=True, narrow_bias=False):
        """(weights, bias, output) for sums of `depth` products."""
        channels, is_float = shape[axis], self.dtype.kind == "f"
        is_legacy, reach = self.dtype == np.uint8, 7 if self.int4 else 127
        count = channels if per_channel and not is_legacy and self.pick(0, 1, 1) else 1
        scales = np.float32(self.rng.uniform(0.5, 1, count) / (reach * depth**0.5))
        if is_float and not self.hybrid:
            weights = constant(random_values("float32", shape, self.rng) / np.float32(depth**0.5))
        elif is_legacy:
            values = random_values("uint8", shape, self.rng)
            weights = constant(values, scale=scales, zero_point=self.side(100, 150))
        else:
            values = random_values("int8", shape, self.rng, -reach, reach)
            stored = "INT4" if self.int4 else None
            weights = constant(values, scale=scales, axis=axis, stored_type=stored)
        if is_float:
            bias = constant(random_values("float32", channels, self.rng))
        else:
            is_wide = self.dtype == np.int16 and not (narrow_bias and self.pick(0, 1))
            values = random_values("int64" if is_wide else "int32", channels, self.rng)
            bias = constant(values, scale=scales * np.float32(self.scale))
        if self.late:
            self.fed = [weights.data, bias.data]
            weights, bias = replace(weights, data=None), replace(bias, data=None)
        return weights, bias, self.input((), self.scale * self.rng.uniform(0.5, 2))

    def window(self, axes="hw"):
        """(the input's extents, the filter's, the options)."""
        taps = [self.pick(1, 1, 2, 3, 3, 5) for _ in axes]
        taps = self.pick(taps, taps, [1] * len(axes), [3] * len(axes))
        options = {"padding": self.pick("SAME", "VALID"), "activation": self.activation()}
        extents = []
        for axis, count in zip(axes, taps, strict=True):
            options[f"stride_{axis}"] = self.pick(1, 1, 1, 2, 3)
            options[f"dilation_{axis}_factor"] = dilation = self.pick(1, 1, 1, 2)
            extents.append((count - 1) * dilation + self.side(1, 40 // len(axes)))
        return extents, taps, options


def convolution(case):
    extents, taps, options = case.window()
    groups = 1 if case.hybrid or case.dtype == np.uint8 else case.pick(1, 1, 1, 2)
    depth, channels = case.pick(*CHANNELS), groups * case.pick(*CHANNELS)
    shape = (channels, *taps, depth)
    weights, bias, y = case.filters(shape, 0, np.prod(shape[1:]), narrow_bias=True)
    x = case.input((case.pick(1, 1, 2), *extents, groups * depth))
    return one_operator("CONV_2D", [x, weights, bias], [y], **options, **bias_type(bias))


def depthwise(case):
    extents, taps, options = case.window()
    depth, multiplier = case.pick(*CHANNELS), case.pick(1, 1, 1, 2, 3)
    weights, bias, y = case.filters((1, *taps, depth * multiplier), 3, np.prod(taps))
    if case.hybrid:
        scales = np.resize(weights.quantization.scales, depth * multiplier)
        weights = constant(weights.data, scale=scales, axis=3)
    x = case.input((case.pick(1, 1, 2), *extents, depth))
    options["depth_multiplier"] = multiplier
    return one_operator("DEPTHWISE_CONV_2D", [x, weights, bias], [y], **options)


def convolution_3d(case):
    extents, taps, options = case.window("dhw")
    shape = (*taps, case.side(1, 5), case.pick(*CHANNELS))
    weights, bias, y = case.filters(shape, 4, np.prod(shape[:4]))
    x = case.input((case.pick(1, 2), *extents, shape[3]))
    return one_operator("CONV_3D", [x, weights, bias], [y], **options)


def fully_connected(case):
    depth, units = case.pick(*CHANNELS, 250, 1001), case.pick(*CHANNELS, 200)
    weights, bias, y = case.filters((units, depth), 0, depth, narrow_bias=True)
    lead, keep = case.pick((1,), (1,), (2,), (3, 9)), case.pick(False, True)
    y = replace(y, shape=(*lead, units) if keep else (int(np.prod(lead)), units))
    options = {
        "activation": case.activation(),
        "keep_num_dims": keep,
        "asymmetric_quantize_inputs": case.pick(False, True),
    }
    operands = [case.input((*lead, depth)), weights, bias]
    return one_operator("FULLY_CONNECTED", operands, [y], **options, **bias_type(bias))


def batch_matmul(case):
    rows, depth, units = (case.pick(*CHANNELS) for _ in range(3))
    left, right = case.pick(((), ()), ((3,), (3,)), ((2, 3), ()), ((2, 1), (3,)), ((), (2,)))
    adj_x, adj_y = case.pick(False, True), case.pick(False, True)
    x = case.input((*left, *((depth, rows) if adj_x else (rows, depth))))
    shape = (*right, *((units, depth) if adj_y else (depth, units)))
    weights, _, y = case.filters(shape, 0, depth, per_channel=False)
    if not case.hybrid:
        weights = case.input(shape, 256.0**-case.dtype.itemsize / depth**0.5)
        if case.pick(0, 1):
            weights = replace(weights, data=random_values(case.dtype, shape, case.rng))
    options = {"adj_x": adj_x, "adj_y": adj_y, "asymmetric_quantize_inputs": case.pick(False, True)}
    return one_operator("BATCH_MATMUL", [x, weights], [y], **options)


def transposed(case):
    padding, taps = case.pick("SAME", "VALID"), (case.side(1, 5), case.side(1, 4))
    strides, extents = (case.side(1, 3), case.side(1, 2)), (case.side(1, 9), case.side(1, 9))
    size = [
        (extent - 1) * stride + (count if padding == "VALID" else 1) + case.side(0, stride - 1)
        for extent, stride, count in zip(extents, strides, taps, strict=True)
    ]
    batches, depth, channels = case.pick(1, 2), case.pick(*CHANNELS), case.pick(*CHANNELS)
    weights, bias, y = case.filters((channels, *taps, depth), 0, depth * 2, narrow_bias=True)
    if case.hybrid:
        weights = constant(weights.data, scale=np.resize(weights.quantization.scales, channels))
    x, shape = case.input((batches, *extents, depth)), constant([batches, *size, channels])
    options = {"stride_h": strides[0], "stride_w": strides[1], "activation": case.activation()}
    options |= {"padding": padding, **bias_type(bias)}
    return one_operator("TRANSPOSE_CONV", [shape, weights, x, bias], [y], **options)


def bias_type(bias):
    return {"quantized_bias_type": bias.dtype.name.upper()}


MAKERS = {
    "CONV_2D": convolution,
    "DEPTHWISE_CONV_2D": depthwise,
    "CONV_3D": convolution_3d,
    "FULLY_CONNECTED": fully_connected,
    "BATCH_MATMUL": batch_matmul,
    "TRANSPOSE_CONV": transposed,
}

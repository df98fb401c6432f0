"""Random image networks, whose layers overlap one another in a device's arena."""

from dataclasses import replace

import numpy as np

from microinterp.schema import ModelBuilder
from support.products import Case
from support.tensors import constant, quantized, tensor


def network(dtype, seed, layers=7):
    """Convolutions, pools, padding and residual sums, between float inputs and outputs."""
    case = Case(dtype, seed)
    shape = (case.pick(1, 1, 2), case.side(9, 30), case.side(9, 30), case.pick(1, 3, 4))
    builder, first = ModelBuilder(), tensor(np.float32, shape)
    graph = builder.subgraph([first])
    x, case.scale = first, 8 / 256**case.dtype.itemsize
    if case.dtype != np.float32:
        x = _add(graph, "QUANTIZE", [first], _result(case, shape, 1))
    for _ in range(layers):
        x = case.pick(_convolve, _convolve, _depthwise, _depthwise, _pool, _pad, _residual)(
            graph, case, x
        )
    if case.dtype != np.float32:
        x = _add(graph, "DEQUANTIZE", [x], tensor(np.float32, x.shape))
    graph.outputs = [x]
    return builder.build()


def _add(graph, operator, inputs, output, **options):
    graph.add(operator, inputs, [output], **options)
    return output


def _result(case, shape, gain):
    """A tensor whose scale follows the signal's size, so that its values stay varied."""
    case.scale *= gain
    middle = quantized(case.dtype).quantization
    spread = case.side(-30, 30) if case.dtype.itemsize == 1 else 0
    return quantized(case.dtype, shape, case.scale, middle and middle.zero_points[0] + spread)


def _strided(x, stride, channels):
    batches, height, width, _ = x.shape
    options = {"padding": "SAME", "stride_h": stride, "stride_w": stride}
    return (batches, -(-height // stride), -(-width // stride), channels), options


def _convolve(graph, case, x, channels=None):
    taps, stride = case.pick(1, 1, 3), 1 if channels else case.pick(1, 1, 2)
    filters = (channels or case.pick(4, 7, 8, 16, 22), taps, taps, x.shape[3])
    weights, bias, _ = case.filters(filters, 0, np.prod(filters[1:]))
    shape, options = _strided(x, stride, filters[0])
    return _add(graph, "CONV_2D", [x, weights, bias], _result(case, shape, 0.45), **options)


def _depthwise(graph, case, x):
    taps = case.pick(3, 3, 5)
    weights, bias, _ = case.filters((1, taps, taps, x.shape[3]), 3, taps * taps)
    shape, options = _strided(x, case.pick(1, 1, 2), x.shape[3])
    options |= {"depth_multiplier": 1, "activation": case.pick("NONE", "RELU")}
    return _add(
        graph, "DEPTHWISE_CONV_2D", [x, weights, bias], _result(case, shape, 0.45), **options
    )


def _pool(graph, case, x):
    shape, options = _strided(x, case.pick(1, 2), x.shape[3])
    options |= {"filter_height": case.side(2, 3), "filter_width": case.side(2, 3)}
    operator = case.pick("MAX_POOL_2D", "AVERAGE_POOL_2D")
    return _add(graph, operator, [x], replace(x, shape=shape), **options)


def _pad(graph, case, x):
    widths = np.array([[0, 0], [case.side(0, 3), 1], [1, case.side(0, 3)], [0, case.pick(0, 0, 4)]])
    shape = tuple(map(int, x.shape + widths.sum(axis=1)))
    return _add(graph, "PAD", [x, constant(widths, np.int32)], replace(x, shape=shape))


def _residual(graph, case, x):
    scale = case.scale
    inner = _convolve(graph, case, x, case.pick(5, 8)) if case.pick(0, 1) else x
    branch = _convolve(graph, case, inner, x.shape[3])
    case.scale = scale
    return _add(graph, "ADD", [branch, x], _result(case, x.shape, 1.1))

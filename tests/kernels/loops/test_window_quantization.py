"""Compiled dynamic-range convolutions find ranges by pixel, and round as NumPy's windows do."""

import numpy as np
import pytest

from microinterp.export import export
from microinterp.kernels.loops.conv.band_chain import QuantizedBands
from microinterp.kernels.loops.reduction.window_quantization import WindowBands
from support import ModelBuilder, assert_same, constant, run_microinterp, tensor
from support.devices import BOARDS, assert_equals_host
from support.schedules import reaching, reaching_on


def network(shape, taps, stride=1, dilation=1, padding="SAME", border=0, readers=1, groups=1):
    """Convolutions on one input, perhaps behind a PAD."""
    rng, builder = np.random.default_rng(0), ModelBuilder()
    x, results = tensor("float32", shape), [tensor("float32", ()) for _ in range(readers)]
    graph = builder.subgraph([x], results)
    if border:
        source, x = x, tensor("float32", np.add(shape, [0, border, 2 * border, 0]).tolist())
        graph.add("PAD", [source, constant([[0, 0], [border, 0], [border] * 2, [0, 0]])], [x])
    options = {"stride_h": stride, "stride_w": stride, "padding": padding}
    options |= {"dilation_h_factor": dilation, "dilation_w_factor": dilation}
    for y in results:
        values = rng.integers(-127, 128, (72, *taps, shape[3] // groups), np.int8)
        weights = constant(values, scale=rng.uniform(0.001, 0.002, 72))
        graph.add(
            "CONV_2D", [x, weights, constant(np.float32(rng.normal(size=72)))], [y], **options
        )
    x = np.float32(rng.normal(size=shape) * rng.lognormal(size=(*shape[:3], 1)))
    x[:, 1:5] = np.maximum(x[:, 1:5], 0)
    x[0, 0, 1, 0] = np.nan
    return builder.build(), x


CASES = [
    ((2, 9, 19, 32), (3, 3), {}),
    ((1, 6, 2, 21), (5, 5), {}),
    ((1, 21, 37, 3), (7, 7), {"stride": 2, "padding": "VALID", "border": 3}),
    ((1, 8, 9, 40), (3, 2), {"dilation": 2, "border": 1, "readers": 2}),
    ((1, 1, 33, 48), (1, 3), {"groups": 2}),
    ((1, 5, 5, 260), (3, 3), {"stride": 2}),
    ((1, 12, 53, 16), (3, 3), {}),
    ((1, 9, 11, 80), (5, 4), {"stride": 2}),
    ((1, 7, 13, 144), (2, 3), {"dilation": 3}),
]


@pytest.mark.parametrize("cpu", ["", "haswell"])
@pytest.mark.parametrize(("shape", "taps", "options"), CASES)
def test_windows_get_the_same_bytes(shape, taps, options, cpu):
    model, x = network(shape, taps, **options)
    with reaching_on(cpu, model, WindowBands):
        results = run_microinterp(model, x, "numba")
    assert_same(results, run_microinterp(model, x, "numpy"), tolerance=1e-6)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("depth", [24, 32])
def test_a_large_image_is_multiplied_band_by_band(depth, threads):
    model, x = network((2, 53, 50, depth), (3, 3))
    with reaching(QuantizedBands):
        results = run_microinterp(model, x, "numba", num_threads=threads)
    assert_same(results, run_microinterp(model, x, "numpy"), tolerance=1e-6)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_long_row_is_quantised_as_a_column(stride):
    model, x = network((2, 1, 601, 16), (1, 5), stride)
    with reaching(WindowBands, lambda made: made.loop.columns.outputs == 1):
        results = run_microinterp(model, x, "numba")
    assert_same(results, run_microinterp(model, x, "numpy"), tolerance=1e-6)


@pytest.mark.parametrize(
    "target", ["cortex-m0plus", "cortex-m4", "cortex-m55", "c", "aarch64-linux"]
)
def test_devices_get_the_same_bytes(target, tmp_path):
    networks = [network(shape, taps, **options) for shape, taps, options in CASES]
    networks.append(network((1, 30, 20, 16), (3, 3)))
    assert_equals_host(BOARDS[target], [(model, [[x]]) for model, x in networks], tmp_path)


def test_a_device_holds_one_row_of_windows(tmp_path):
    model, x = network((1, 32, 32, 16), (3, 3))
    ends = x.nbytes + 32 * 32 * 72 * 4
    assert export(model, tmp_path, target="cortex-m4").arena_bytes < ends + 12_000

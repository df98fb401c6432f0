"""Convolutions and matrix products, against the peers, on shapes that fit no tile."""

import struct
from dataclasses import replace

import numpy as np
import pytest

from microinterp import Error, Interpreter
from microinterp.graph import build_graph
from microinterp.kernels.loops.conv.simd.gemm.gemv import Gemv
from microinterp.kernels.loops.conv.simd.gemm.schedule import VectorProduct
from microinterp.kernels.loops.conv.simd.gemm.spread import SpreadTileProduct
from microinterp.kernels.loops.conv.simd.gemm.winograd import WinogradProduct
from microinterp.kernels.ops.linear.convolution import Conv2D
from microinterp.kernels.ops.linear.matmul import FullyConnected
from microinterp.memory import Tensor
from microinterp.schema import ModelBuilder, Quantization, read_model
from support import (
    assert_matches_litert,
    assert_matches_micro,
    assert_same,
    constant,
    every_type,
    one_operator,
    random_feed,
    random_values,
    run_kernel,
    run_litert,
    run_microinterp,
    tensor,
)
from support.processors import LESSER_PROCESSORS
from support.products import MAKERS, Case, bias_type, convolution, fully_connected
from support.schedules import reaching_on

SEEDS = range(5)


@pytest.mark.parametrize("seed", SEEDS)
@every_type(*MAKERS)
def test_equals_litert(name, dtype, seed, engine):
    assert_matches_litert(MAKERS[name](Case(dtype, seed)), None, engine)


@pytest.mark.parametrize("seed", SEEDS[:3])
@pytest.mark.parametrize("name", sorted(set(MAKERS) - {"CONV_3D"}))
def test_dynamic_range_equals_litert(name, seed, engine):
    assert_matches_litert(MAKERS[name](Case("float32", seed, hybrid=True)), None, engine)


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
def test_weights_and_bias_may_arrive_at_run_time(name, dtype, engine):
    case = Case(dtype, 7, late=True)
    model = MAKERS[name](case)
    assert_matches_litert(model, [random_feed(model)[0], *case.fed], engine)


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize(
    ("padding", "taps", "strides", "size"),
    [
        ("SAME", [3, 3, 3], [2, 2, 2], [6, 7, 10]),
        ("SAME", [1, 2, 4], [2, 1, 2], [5, 4, 9]),
        ("VALID", [4, 2, 1], [3, 2, 1], [11, 8, 5]),
    ],
)
@every_type("CONV_3D_TRANSPOSE")
def test_transposed_volumes_equal_litert(
    name, dtype, padding, taps, strides, size, is_late, engine
):
    shape, weights = [2, *size, 5], tensor(dtype, [*taps, 5, 3])
    weights = weights if is_late else constant(random_values(dtype, weights.shape), dtype)
    x, bias = tensor(dtype, [2, 3, 4, 5, 3]), constant(random_values(dtype, [5]), dtype)
    options = dict(zip(("stride_d", "stride_h", "stride_w"), strides, strict=True))
    operands = [constant(shape, np.int32), weights, x, bias]
    y = tensor(dtype, shape)
    model = one_operator(name, operands, [y], padding=padding, activation="RELU", **options)
    assert_matches_litert(model, None, engine)


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_a_few_channels_that_are_dequantised_at_once_compile(channels):
    """LLVM's instruction selection for AVX-512 can loop for ever on these."""
    x, weights = tensor(np.int8, [2, 6, 8, 1], 0.01, 3), tensor(np.int8, [channels, 3, 3, 1], 0.01)
    stored = tensor(np.int8, [2, 6, 8, channels], 0.02, -128)
    bias, y = tensor(np.int32, [channels], 1e-4), tensor(np.float32, stored.shape)
    bias = replace(bias, data=np.zeros(channels, np.int32))
    builder = ModelBuilder()
    graph = builder.subgraph([x, weights], [y])
    graph.add("CONV_2D", [x, weights, bias], [stored], padding="SAME", stride_h=1, stride_w=1)
    graph.add("DEQUANTIZE", [stored], [y])
    assert_matches_litert(builder.build(), None, "numba")


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("seed", SEEDS[:3])
def test_fully_connected_can_match_micro(dtype, seed, engine):
    assert_matches_micro(fully_connected(Case(dtype, seed)), None, engine)


@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
def test_packed_int4_weights(name, engine):
    assert_matches_litert(MAKERS[name](Case("int8", 3, int4=True)), None, engine)


@pytest.mark.parametrize("cpu", LESSER_PROCESSORS)
@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int16"])
def test_lesser_processors_give_the_same(cpu, dtype, monkeypatch):
    monkeypatch.setenv("MICROINTERP_CPU", cpu)
    for make in convolution, fully_connected, MAKERS["DEPTHWISE_CONV_2D"]:
        assert_matches_litert(make(Case(dtype, 11)), None, "numba")


@pytest.mark.parametrize("activation", ["NONE", "RELU"])
@pytest.mark.parametrize("name", ["CONV_2D", "FULLY_CONNECTED"])
def test_rounding_is_exact_for_every_sum(name, activation, engine, rng):
    """Two inputs and the weights (1, 127) sweep each channel through 32,000 sums, ties included."""
    scales = np.concatenate(
        [2.0 ** -np.arange(1, 9), [3 / 512], rng.uniform(0.002, 0.02, 55), [1.7]]
    )
    pairs = np.stack(np.meshgrid(*[np.arange(-128, 128, dtype=np.int8)] * 2), axis=-1)
    lead = (1, 1) if name == "CONV_2D" else ()
    for part in scales[:16], scales[16:-1], scales[-3:]:
        weights = np.broadcast_to(np.int8([1, 127]), (len(part), *lead, 2))
        operands = [
            tensor("int8", (1, 256, 256, 2), 1.0),
            constant(weights, scale=part),
            constant(np.zeros(len(part), np.int32), scale=part),
        ]
        window = {"stride_h": 1, "stride_w": 1} if lead else {}
        output = tensor("int8", (), 1.0, -7)
        model = one_operator(name, operands, [output], activation=activation, **window)
        assert_matches_litert(model, pairs[None], engine)


@pytest.mark.parametrize("lowest", [-127, -128])
def test_scales_may_be_negative(lowest, engine, rng):
    values = random_values("int8", (6, 1, 1, 40), rng, -127)
    values[:, 0, 0, 0], scales = lowest, np.float32([1, -1, 2, -3, -1, 1]) / 999
    bias = constant(random_values("int32", 6, rng), scale=scales)
    operands = [tensor("int8", (1, 9, 9, 40), 1.0, 3), constant(values, scale=scales), bias]
    model = one_operator("CONV_2D", operands, [tensor("int8", (), 1.0)], stride_h=1, stride_w=1)
    assert_matches_litert(model, None, engine)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("shape", [(2, 9, 5, 21, 4), (1, 15, 19, 8, 40), (1, 22, 3, 33, 70)])
def test_float_filters_of_three_rows_agree_to_rounding(shape, padding):
    case, (*image, channels) = Case("float32", 0), shape
    weights, bias, y = case.filters((channels, 3, 3, image[3]), 0, 9 * image[3])
    operands, window = [case.input(image), weights, bias], {"stride_h": 1, "stride_w": 1}
    model = one_operator("CONV_2D", operands, [y], padding=padding, **window)
    with reaching_on("", model, WinogradProduct):
        assert_matches_litert(model, None, "numba")


@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
@pytest.mark.parametrize(
    ("rows", "depth", "units", "cpu"),
    [(1, 1333, 1, ""), (5, 700, 3, "haswell"), (2, 2048, 4, "icelake-server")],
)
def test_long_rows_into_few_outputs(rows, depth, units, cpu, dtype):
    case = Case(dtype, units)
    weights, bias, y = case.filters((units, depth), 0, depth)
    operands = [case.input((rows, depth)), weights, bias]
    model = one_operator("FULLY_CONNECTED", operands, [y], **bias_type(bias))
    with reaching_on(cpu, model, Gemv):
        assert_matches_litert(model, None, "numba")


def test_a_huge_dilation_needs_no_huge_padding(engine):
    case = Case("int8", 0)
    weights, bias, y = case.filters((4, 3, 3, 64), 0, 64)
    window = {"stride_h": 1, "stride_w": 1, "dilation_h_factor": 30000, "dilation_w_factor": 30000}
    model = one_operator("CONV_2D", [case.input((1, 5, 5, 64)), weights, bias], [y], **window)
    assert_matches_litert(model, None, engine)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(
    ("channels", "taps", "cpu"),
    [
        *((channels, 2, "icelake-server") for channels in (2, 20, 39, 72)),
        *((channels, 1, "haswell") for channels in (11, 18, 76)),
    ],
)
def test_channels_that_leave_most_of_a_vector_empty(channels, taps, dtype, cpu):
    case = Case(dtype, channels)
    weights, bias, y = case.filters((channels, taps, taps, 96), 0, 96 * taps**2)
    operands = [case.input((1, 5, 7, 96)), weights, bias]
    model = one_operator("CONV_2D", operands, [y], stride_h=1, stride_w=1)
    with reaching_on(cpu, model, SpreadTileProduct):
        assert_matches_litert(model, None, "numba")


@pytest.mark.parametrize("cpu", LESSER_PROCESSORS)
def test_outputs_that_are_stored_half_a_vector_at_a_time_compile(cpu, monkeypatch):
    monkeypatch.setenv("MICROINTERP_CPU", cpu)
    assert_matches_litert(MAKERS["TRANSPOSE_CONV"](Case("int8", 138)), None, "numba")


def test_sums_do_not_overflow(engine):
    depth = 70_000
    x = Tensor.holding(np.full((1, depth), 127, np.int8), Quantization.of(1.0, -128))
    weights = Tensor.constant(np.full((1, depth), 127, np.int8), Quantization.of(1.0))
    y = Tensor(np.int8, quantization=Quantization.of(2.0**25))
    assert run_kernel(FullyConnected(x, weights, y), engine) == round(255 * 127 * depth / 2**25)


@pytest.mark.parametrize("cpu", ["", "haswell"])
@pytest.mark.parametrize(("size", "taps", "depth"), [(5, 3, 301), (1, 1, 4100)])
def test_deep_int16_layers_keep_their_pairs_of_products(size, taps, depth, cpu, rng):
    values = rng.integers(-128, 128, (20, taps, taps, depth), np.int8)
    values[0], values[1] = -128, 127
    scales = [4e-6] * 20
    x, y = (
        tensor("int16", shape, scale) for shape, scale in (((2, size, size, depth), 1), ((), 3))
    )
    operands = [x, constant(values, scale=scales), constant(np.int64(range(20)), scale=scales)]
    model = one_operator("CONV_2D", operands, [y], stride_h=1, stride_w=1, padding="SAME")
    [feed] = random_feed(model)
    feed[0] = -32768

    def is_paired(own):
        return own.form.group == 2 or own.code.target.is_aarch64

    with reaching_on(cpu, model, VectorProduct, is_paired):
        results = run_microinterp(model, feed, "numba")
    assert_same(results, run_microinterp(model, feed, "numpy"))


@pytest.mark.parametrize("cpu", ["", "haswell", "x86-64"])
@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize(("rows", "depth", "units"), [(13, 63, 37), (4, 1500, 20)])
def test_so_do_products_of_two_int16(rows, depth, units, is_fixed, cpu, rng):
    left, right = (
        rng.integers(-32768, 32768, shape, np.int16) for shape in [(rows, depth), (depth, units)]
    )
    left[0], left[1], right[:, :3] = -32768, 32767, [-32768, 32767, -1]
    second = constant(right, scale=2**-15) if is_fixed else tensor("int16", right.shape, 2**-15)
    x, y = tensor("int16", left.shape, 1), tensor("int16", (), depth)
    model = one_operator("BATCH_MATMUL", [x, second], [y])

    def is_paired(own):
        return own.form.group == 2 or own.code.target.is_aarch64

    with reaching_on(cpu, model, VectorProduct, is_paired):
        assert_matches_litert(model, [left] if is_fixed else [left, right], "numba")


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(("size", "channels"), [(40, 32), (4, 512), (13, 100), (7, 280)])
def test_threads_give_the_same(dtype, size, channels):
    case = Case(dtype, 1)
    weights, bias, y = case.filters((channels, 3, 3, 64), 0, 576)
    x = case.input((1, size, size, 64))
    model = one_operator("CONV_2D", [x, weights, bias], [y], stride_h=1, stride_w=1)
    feed, interpreter = random_feed(model), Interpreter(model_content=model, num_threads=3)
    expected = run_litert(model, feed)
    for _ in range(20):
        assert_same(interpreter.run(*feed), expected)


@every_type("Convolution2DTransposeBias")
def test_mediapipe_transposed_convolution_equals_the_builtin(name, dtype, engine):
    case = Case(dtype, 0)
    weights, bias, y = case.filters((3, 2, 2, 5), 0, 5)
    x, shape = case.input((1, 4, 6, 5)), constant([1, 8, 12, 3])
    custom = one_operator(name, [x, weights, bias], [y], custom_options=struct.pack("<3i", 1, 2, 2))
    builtin = one_operator("TRANSPOSE_CONV", [shape, weights, x, bias], [y], stride_h=2, stride_w=2)
    feed = random_feed(custom)
    assert_same(run_microinterp(custom, feed, engine), run_litert(builtin, feed))


@pytest.mark.parametrize(
    ("x", "weights", "options", "message"),
    [
        ((1, 4, 4, 3), (2, 3, 3, 2), {}, "do not divide into groups"),
        ((4, 4, 3), (2, 3, 3, 3), {}, "must have rank 4"),
        ((1, 4, 4, 3), (2, 3, 3, 3), {"stride_w": 0}, "stride 0"),
        ((1, 4, 4, 3), (2, 3, 3, 3), {"activation": "TANH"}, "fused activation TANH"),
    ],
)
def test_convolution_refuses(x, weights, options, message):
    operands = (Tensor.holding(random_values("float32", shape)) for shape in (x, weights))
    with pytest.raises(Error, match=message):
        Conv2D(*operands, Tensor(np.float32), **options).configure()


def test_an_empty_batch_gives_an_empty_output(engine):
    x, weights = Tensor.holding(np.zeros((0, 3), "f")), Tensor.constant(np.ones((2, 3), "f"))
    assert run_kernel(FullyConnected(x, weights, Tensor(np.float32)), engine).shape == (0, 2)


@pytest.mark.parametrize("bias_type", ["FLOAT32", "INT32", "INT64"])
@pytest.mark.parametrize("name", ["CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"])
def test_quantized_bias_type_picks_the_rounding_without_a_bias(name, bias_type):
    x, y = tensor("int16", (1, 8, 8, 4), 0.001), tensor("int16", (1, 8, 8, 4), 0.00137)
    is_dense = name == "FULLY_CONNECTED"
    weights = constant(random_values("int8", (4, 4) if is_dense else (4, 3, 3, 4)), scale=0.01)
    inputs = [constant(y.shape), weights, x] if name == "TRANSPOSE_CONV" else [x, weights, None]
    options = {"keep_num_dims": True} if is_dense else {"stride_h": 1, "stride_w": 1}
    model = one_operator(name, inputs, [y], quantized_bias_type=bias_type, **options)
    feed = random_values("int16", x.shape, low=-3000, high=3000)
    assert_matches_micro(model, feed, "numpy")
    if name != "CONV_2D":  # LiteRT's needs a bias.
        assert_matches_litert(model, feed, "numpy")


def loop_count(model):
    return len(build_graph(read_model(model)).loops)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [("int8", {}), ("float32", {"hybrid": True}), ("float32", {"late": True}), ("int16", {})],
)
def test_many_small_groups_share_one_loop(dtype, options, engine):
    case = Case(dtype, 0, **options)
    weights, bias, y = case.filters((70 * 2, 2, 3, 3), 0, 18)
    window = {"stride_h": 1, "stride_w": 2, "dilation_h_factor": 2, "padding": "SAME"}
    operands = [case.input((2, 5, 7, 70 * 3)), weights, bias]
    model = one_operator("CONV_2D", operands, [y], **window, **bias_type(bias))
    assert_matches_litert(model, [random_feed(model)[0], *case.fed], engine)
    assert loop_count(model) < 10


@pytest.mark.parametrize(
    ("dtype", "is_late", "taps", "padding", "size"),
    [
        ("int8", False, (16, 11), "SAME", (22, 18)),
        ("float32", False, (3, 13), "VALID", (21, 19)),
        ("float32", True, (8, 9), "SAME", (24, 18)),
    ],
)
def test_the_phases_of_a_long_stride_share_loops(dtype, is_late, taps, padding, size, engine):
    case = Case(dtype, 0, late=is_late)
    weights, bias, y = case.filters((3, *taps, 5), 0, 20)
    operands = [constant([2, *size, 3]), weights, case.input((2, 3, 2, 5)), bias]
    window = {"stride_h": 8, "stride_w": 6 if padding == "VALID" else 9, "padding": padding}
    model = one_operator("TRANSPOSE_CONV", operands, [y], **window)
    feed = [*case.fed[:1], random_feed(model)[is_late], *case.fed[1:]]
    assert_matches_litert(model, feed, engine)
    assert loop_count(model) < 40


@pytest.mark.parametrize("cpu", ["", *LESSER_PROCESSORS[2:3]])
@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("channels", [3, 11, 22, 37])
def test_channels_that_leave_much_of_a_vector_idle(channels, dtype, cpu, monkeypatch):
    monkeypatch.setenv("MICROINTERP_CPU", cpu)
    case = Case(dtype, channels)
    weights, bias, y = case.filters((channels, 2, 3, 22), 0, 132)
    window = {"stride_h": 1, "stride_w": 2, "padding": "VALID"}
    model = one_operator("CONV_2D", [case.input((1, 6, 9, 22)), weights, bias], [y], **window)
    assert_matches_litert(model, None, "numba")

"""How BATCH_MATMUL's broadcast axes and scales become one product."""

import numpy as np
import pytest

from microinterp.graph import build_graph
from microinterp.schema import read_model
from support import (
    assert_matches_litert,
    assert_same,
    constant,
    one_operator,
    run_litert,
    run_microinterp,
    tensor,
)
from support.devices import BOARDS, assert_equals_host, with_feeds
from support.products import Case


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(
    ("left", "right", "stacked"),
    [
        ((1, 2, 20, 12), (9, 2, 12, 1), (2, 20, 1, 9)),
        ((9, 2, 1, 12), (1, 2, 12, 20), (2, 9, 1, 20)),
        ((3, 1, 2, 12), (1, 5, 12, 4), (1, 6, 1, 20)),
    ],
)
def test_thin_matrices_that_meet_the_same_one_are_stacked(left, right, stacked, dtype, engine):
    case = Case(dtype, 0)
    operands = [case.input(left), case.input(right, 0.001)]
    model = one_operator("BATCH_MATMUL", operands, [case.input(())])
    loops = build_graph(read_model(model)).loops
    assert [loop.y.shape for loop in loops if loop.macs] == [stacked]
    assert_matches_litert(model, None, engine)


def scaled_by_channel(axis, depth, dtype=np.int8, adj_x=False):
    """A model whose first operand has a scale for each channel, and a function of exact results."""
    rng, top = np.random.default_rng(axis), np.iinfo(dtype).max
    stored = rng.integers(-top, top, (3, depth, 10) if adj_x else (3, 10, depth), dtype)
    scales = np.float32(np.geomspace(0.01, 1, stored.shape[axis]) / top)
    real = stored * np.moveaxis(np.float64(scales)[:, None, None], 0, axis)
    step, zero_point = np.float32(np.sqrt(depth) / 200), 0 if dtype == np.int16 else -9
    operands = [constant(stored, scale=scales, axis=axis)]
    operands.append(tensor(dtype, (3, depth, 5), 1 / (top + 1), zero_point))
    result = tensor(dtype, (), step, zero_point)

    def exact(right):
        product = (real.swapaxes(1, 2) if adj_x else real) @ (np.float64(right) - zero_point)
        return np.clip(product / (top + 1) / step + zero_point, -top - 1, top)

    return one_operator("BATCH_MATMUL", operands, [result], adj_x=adj_x), exact


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
@pytest.mark.parametrize(("axis", "adj_x"), [(0, False), (1, False), (2, False), (2, True)])
def test_a_first_operand_may_have_a_scale_for_each_channel(axis, adj_x, dtype, engine):
    model, exact = scaled_by_channel(axis, 700, dtype, adj_x)
    _, [feed] = with_feeds(model)
    [result] = run_microinterp(model, feed, engine)
    assert np.abs(result - exact(*feed)).max() < 0.52
    assert np.ptp(np.int32(result)) > 50
    assert_same([result], run_microinterp(model, feed, "numpy"))


@pytest.mark.parametrize("scales", [0.01, np.geomspace(0.001, 0.01, 64)], ids=["one", "each"])
@pytest.mark.parametrize("is_fixed", [False, True])
def test_a_quantized_constant_comes_first_in_a_float_product(scales, is_fixed, engine):
    rng = np.random.default_rng(0)
    left, right = (rng.integers(-127, 128, shape, np.int8) for shape in [(2, 10, 64), (2, 64, 40)])
    second = constant(right, scale=0.02) if is_fixed else tensor(np.float32, right.shape)
    operands = [constant(left, scale=scales, axis=2), second]
    model = one_operator("BATCH_MATMUL", operands, [tensor(np.float32, ())])
    [result] = run_microinterp(model, [] if is_fixed else [np.float32(right * 0.02)], engine)
    exact = (left * scales) @ (right * 0.02)
    assert np.abs(result - exact).max() < np.abs(exact).max() * (0.02 if is_fixed else 1e-5)


def test_litert_loses_those_scales():
    [result] = run_litert(scaled_by_channel(2, 64)[0])
    assert set(result.flat) == {-9}


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55", "c"])
def test_exported_code_heeds_those_scales(target, tmp_path):
    jobs = [with_feeds(scaled_by_channel(2, depth)[0]) for depth in (64, 700)]
    assert_equals_host(BOARDS[target], jobs, tmp_path)

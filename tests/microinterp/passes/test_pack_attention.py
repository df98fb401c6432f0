"""Keys and values that many queries share become dense, or int16 if the result is then rounded."""

import numpy as np
import pytest

from microinterp.graph import build_graph
from microinterp.kernels.codegen import Target
from microinterp.kernels.loops.attention.loop import Attention
from microinterp.kernels.loops.attention.short import ShortAttention, ShortBlocks
from microinterp.planning.pipeline import Hosted, lower
from microinterp.schema import read_model
from support import assert_same, run_litert, run_microinterp
from support.schedules import reaching_on
from support.transformers import attention, attention_feed

SPELLINGS = {
    "unmasked": {"queries": 70, "keys": 301, "depth": 12, "mask": None},
    "grouped": {"queries": 32, "keys": 65, "depth": 8, "group": 3},
    "selected": {"queries": 67, "keys": 130, "depth": 34, "mask": "SELECT_V2"},
    "transposed cache": {"queries": 64, "keys": 70, "depth": 6, "is_transposed": True},
    "capped": {"queries": 64, "keys": 64, "depth": 2, "is_capped": True},
}


@pytest.fixture
def unrounded(monkeypatch):
    """Shows the results themselves, which a product after them would round."""
    monkeypatch.setattr("microinterp.passes.pack_attention._is_rounded", lambda *_: True)


def run_shortened(model, feeds, cpu="haswell", **options):
    with reaching_on(cpu, model, ShortBlocks):
        return run_microinterp(model, feeds, "numba", **options)


@pytest.mark.parametrize("cpu", ["x86-64", "haswell", "icelake-server"])
@pytest.mark.parametrize("name", SPELLINGS)
def test_results_are_near_litert(name, cpu, unrounded):
    model = attention(**SPELLINGS[name])
    feeds = [attention_feed(model, kind) for kind in ("causal", "random", "blind")]
    assert_same(run_shortened(model, feeds, cpu), run_litert(model, feeds), tolerance=1.5e-3)


@pytest.mark.parametrize("size", [0, 1e-20, 1, 1e30])
def test_equal_operands_of_any_size_do_not_overflow(size, unrounded):
    model = attention(queries=64, keys=256, depth=256, mask=None)
    queries, keys, values = feed = [np.ones_like(x) for x in attention_feed(model, "causal")]
    queries[:, ::2], keys[:, 200:], values[:, :200] = -1, -1, size
    values[:, 200:] = -size
    assert_same(run_shortened(model, feed), run_litert(model, feed), tolerance=1.5e-3)


def test_an_outlier_reaches_only_the_queries_that_attend_to_it(unrounded):
    model = attention(queries=100, keys=100, depth=16)
    clean = attention_feed(model, "causal")
    feeds = [clean, *([x.copy() for x in clean] for _ in range(3))]
    feeds[1][1][0, 63], feeds[2][2][0, 63], feeds[3][0][0, 61:] = 1e6, 1e30, np.nan
    expected, *results = run_shortened(model, feeds)
    for result in results:
        np.testing.assert_array_equal(result[0, :61], expected[0, :61])
        assert not np.allclose(result[0, 61:], expected[0, 61:])
    assert np.isnan(results[-1][0, 61:]).all()


@pytest.mark.parametrize("operand", [1, 2], ids=["key", "value"])
def test_a_nan_is_not_lost(operand, unrounded):
    model = attention(**SPELLINGS["unmasked"])
    feed = attention_feed(model, "causal")
    feed[operand][0, 200, 1, 3] = np.nan
    (result,) = run_shortened(model, feed)
    assert np.isnan(result[0, :, 1]).all()
    assert np.isfinite(result[0, :, 0]).all()


def test_a_whole_layer_keeps_its_accuracy_on_any_threads():
    sizes = {"queries": 100, "keys": 120, "depth": 48}
    model = attention(**sizes, is_projected=True)
    graph = read_model(model).subgraphs[0]
    weights, bias = (graph.tensors[index] for index in graph.operators[-2].inputs[1:])
    feed = attention_feed(model, "random")
    (attended,), (plain,) = (
        run_litert(attention(**sizes), feed),
        run_microinterp(model, feed, "numpy"),
    )
    truth = attended.reshape(100, -1) @ weights.data.T * weights.quantization.scales + bias.data
    alone, shared = (run_shortened(model, feed, num_threads=n) for n in (1, 2))
    assert_same(shared, alone, tolerance=0)
    assert np.std(alone[0] - truth) < 1.02 * np.std(plain - truth)


@pytest.mark.parametrize(
    ("changes", "follows_reference", "is_short"),
    [
        ({}, False, True),
        ({}, True, False),
        ({"is_projected": False}, False, False),
        ({"queries": 1}, False, False),
        ({"depth": 33}, False, False),
    ],
)
def test_only_a_rounded_result_is_shortened(changes, follows_reference, is_short):
    model = attention(**{"queries": 64, "keys": 64, "depth": 32, "is_projected": True} | changes)
    graph = build_graph(read_model(model), follows_reference=follows_reference)
    loops = lower(graph, Target("x86_64-unknown-linux-gnu"), Hosted(has_own_code=True)).loops
    assert (ShortAttention in map(type, loops)) == is_short


@pytest.mark.parametrize(
    ("changes", "is_dense"),
    [({"queries": 330}, True), ({"queries": 110, "group": 3}, True), ({"queries": 110}, False)],
)
def test_rows_that_many_queries_read_are_made_dense(changes, is_dense):
    model = attention(keys=150, depth=16, **changes)
    graph = build_graph(read_model(model))
    loops = lower(graph, Target("x86_64-unknown-linux-gnu"), Hosted(has_own_code=True)).loops
    (loop,) = (loop for loop in loops if type(loop) is Attention)
    assert [view.strides[-2] == 16 for view in loop.inputs[1:3]] == [is_dense] * 2
    feeds = [attention_feed(model, kind) for kind in ("causal", "random", "blind")]
    assert_same(run_microinterp(model, feeds, "numba", num_threads=2), run_litert(model, feeds))

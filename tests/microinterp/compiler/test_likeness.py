"""Layers that are alike are written once, and those that only seem so are not."""

import numpy as np
import pytest

from microinterp.compiler import program
from microinterp.compiler.processor import host_target
from microinterp.graph import build_graph
from microinterp.kernels.codegen import Derived
from microinterp.kernels.loops.conv import schedules
from microinterp.kernels.loops.conv.simd.gemm.schedule import VectorProduct
from microinterp.kernels.loops.elementwise import Map
from microinterp.kernels.loops.loop import Loop
from microinterp.kernels.loops.movement.copy import Copy
from microinterp.kernels.loops.view import View
from microinterp.memory import Tensor
from microinterp.planning.pipeline import Hosted, lower
from microinterp.schema import ModelBuilder, read_model
from support import constant, quantized, random_values, tensor


def plain(parameter):
    data = parameter.array() if isinstance(parameter, Derived) else parameter
    return data.tobytes() if isinstance(data, np.ndarray) else data


def described(loops):
    """Each loop's code, and what it is called with."""
    made = program.Program(loops, host_target())
    return [
        (
            made.procedures[step.symbol],
            list(map(plain, step.parameters)),
            step[2:],
        )
        for step in made.steps.values()
    ]


def assert_as_if_each_were_written(loops, monkeypatch):
    shortened = described(loops)
    monkeypatch.setattr(program, "WORTH_COMPARING", len(loops) + 1)
    assert shortened == described(loops)


def scaling(factor, operand=0.0):
    x, y = (Tensor("f4", [100]) for _ in range(2))
    return Map(lambda a, b: a * np.float32(factor) + b, [x, View.constant(operand, "f4")], y)


def dynamic_range_layers(activations):
    """Products of one shape, each with weights, scales and a bias of its own."""
    values, builder = [tensor("f4", [24, 96]) for _ in range(len(activations) + 1)], ModelBuilder()
    graph, rng = builder.subgraph(values[:1], values[-1:]), np.random.default_rng(0)
    for layer, activation in enumerate(activations):
        weights = constant(rng.integers(-127, 128, [96, 96]), np.int8, scale=rng.random(96) / 99)
        x, y = values[layer : layer + 2]
        operands = [x, weights, constant(rng.random(96), np.float32)]
        graph.add("FULLY_CONNECTED", operands, [y], activation=activation)
    return lower(build_graph(read_model(builder.build())), host_target(), Hosted()).loops


@pytest.fixture
def writes(monkeypatch):
    loops, write = [], Loop.write
    monkeypatch.setattr(Loop, "write", lambda *given: loops.append(given[0]) or write(*given))
    return loops


def test_more_layers_of_a_kind_take_no_more_writing(writes):
    counts = []
    for layers in 10, 20:
        loops = dynamic_range_layers(["NONE"] * layers)
        writes.clear()
        described(loops)
        counts.append(len(writes))
    assert counts[0] == counts[1] < 10


def test_a_layer_that_differs_only_in_its_activation_has_its_own_code(monkeypatch):
    loops = dynamic_range_layers(["NONE"] * 8 + ["RELU", "RELU6", "NONE", "RELU"])
    assert_as_if_each_were_written(loops, monkeypatch)


@pytest.mark.parametrize("is_early", [False, True])
def test_a_schedule_that_looks_at_its_weights_serves_no_other_layer(is_early, monkeypatch):
    class Curious(VectorProduct):
        def emit(self):
            super().emit()
            fact = self.loop.bound if is_early else self.loop.weights.array().sum()
            self.code.local(np.int64)[0] = int(fact)

    monkeypatch.setitem(schedules.SCHEDULES, "convolution", [Curious])
    loops = dynamic_range_layers(["NONE"] * 10)
    if is_early:  # A pass may have asked for it.
        assert len({getattr(loop, "bound", None) for loop in loops}) > 2
    assert_as_if_each_were_written(loops, monkeypatch)


def test_equal_loops_are_written_once(writes):
    described([scaling(2.0, np.full(100, n)) for n in range(8)])
    assert len(writes) == 1


def test_closures_and_constants_tell_loops_apart(monkeypatch):
    loops = [scaling(factor, n) for factor in (0.0, -0.0, 2.0, 2.0) for n in (1, 1, 2)]
    sources = np.zeros(500), np.arange(500), np.full(500, 2), np.zeros(500), np.arange(500) * 2
    loops += [Copy(View.constant(values, "i1"), Tensor("i1", [500])) for values in sources * 2]
    assert_as_if_each_were_written(loops, monkeypatch)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_products_of_one_shape_keep_their_own_code_and_weights(dtype, monkeypatch):
    values, builder = [quantized(dtype, [24, 96]) for _ in range(17)], ModelBuilder()
    graph = builder.subgraph(values[:1], values[-1:])
    for layer, scale in enumerate([0.002] * 9 + [0.003, 0.5, 0.002, 8.0, 0.002, 1e-6, 0.002]):
        weights = np.roll(random_values(dtype, [96, 96], low=-127), layer)
        biases = ([0] * 9 + [1, 7, 1, 0, 1 << 24, 1, 0])[layer] * np.arange(96) ** (layer % 2)
        if dtype == np.int8:
            operands = [constant(weights, scale=scale), constant(biases, np.int32)]
        else:
            operands = [constant(weights), constant(biases, dtype)]
        activation = "RELU" if layer == 11 else "NONE"
        x, y = values[layer : layer + 2]
        graph.add("FULLY_CONNECTED", [x, *operands], [y], activation=activation)
    loops = lower(build_graph(read_model(builder.build())), host_target(), Hosted()).loops
    assert_as_if_each_were_written(loops, monkeypatch)

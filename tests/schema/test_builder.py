"""Built models run in the peers, and written ones read back the same."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRT

from microinterp.schema import ABSENT, ModelError, read_model, write_model
from support import (
    ModelBuilder,
    assert_same,
    constant,
    corpus_model,
    one_operator,
    run_litert,
    run_micro,
    tensor,
)


@pytest.mark.parametrize("run", [run_litert, run_micro])
def test_one_operator_runs_in_the_peers(run):
    x = tensor("float32", (2, 3))
    content = one_operator("LEAKY_RELU", [x], [x], alpha=0.5)
    results = run(content, np.float32([[0, 1, 3], [1, -1, -2]]))
    assert_same(results, [np.float32([[0, 1, 3], [1, -0.5, -1]])])


def test_only_plain_operands_become_inputs():
    x, state = tensor("float32", (2,)), tensor("float32", (2,), is_variable=True)
    content = one_operator("Mine", [x, None, constant([1]), state, x], [x], intermediates=[x])
    graph = read_model(content).subgraphs[0]
    [operator] = graph.operators
    assert (graph.inputs, graph.outputs) == ((0, 1), (4,))
    assert (operator.inputs, operator.intermediates) == ((0, ABSENT, 2, 3, 1), (5,))
    assert graph.tensors[3].is_variable


def test_subgraphs_signatures_and_metadata():
    flag, x, y = tensor("bool", (1,)), tensor("float32", (2,)), tensor("float32", (2,))
    builder = ModelBuilder("a choice")
    main, absolute, negative = (builder.subgraph(inputs, [y]) for inputs in ([flag, x], [x], [x]))
    absolute.add("ABS", [x], [y])
    negative.add("NEG", [x], [y])
    branches = {"then_subgraph_index": absolute.index, "else_subgraph_index": negative.index}
    main.add("IF", [flag, x], [y], **branches)
    builder.signature("choose", main, {"flag": flag, "x": x}, {"y": y})
    builder.metadata["note"] = b"text"
    content = builder.build()

    choose = LiteRT(model_content=content).get_signature_runner("choose")
    assert choose(flag=np.array([True]), x=np.float32([1, -2]))["y"].tolist() == [1, 2]
    assert choose(flag=np.array([False]), x=np.float32([1, -2]))["y"].tolist() == [-1, 2]
    model = read_model(content)
    assert (model.description, model.metadata) == ("a choice", {"note": b"text"})
    assert model.signatures[0].inputs == {"flag": 0, "x": 1}
    assert write_model(model) == content


@pytest.mark.parametrize("name", ["mlperf_kws_int8", "mnist_lstm_int8", "precise_gru_while_f32"])
def test_rewritten_real_model_gives_the_same_outputs(name):
    content = corpus_model(name).read_bytes()
    assert_same(run_litert(write_model(read_model(content))), run_litert(content), tolerance=0)


@pytest.mark.parametrize(
    ("operand", "message"),
    [
        (constant([8], "int8", stored_type="INT4"), "int4 holds -8 to 7, not 8 to 8"),
        (tensor("datetime64"), "DATETIME64, which .tflite cannot hold"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(operand, message):
    with pytest.raises(ModelError, match=message):
        one_operator("ABS", [operand], [])

"""Offline plans, verified on the real TFLite Micro runtime."""

import io
import json
import re
import zipfile

import pytest

from microinterp.cli import main
from microinterp.offline_plan import METADATA_NAME, plan_offline
from microinterp.schema import UnsupportedError, read_model
from support import (
    ModelBuilder,
    assert_same,
    constant,
    corpus_model,
    one_operator,
    quantized,
    random_feed,
    run_litert,
    run_micro,
    tensor,
)
from support.editing import unpacked, with_offset_buffers


@pytest.fixture
def arena_head(capfd):
    """The bytes of the planned part of the runtime's arena."""
    runtime = pytest.importorskip("tflite_micro").runtime

    def measure(content):
        runtime.Interpreter.from_bytes(content, arena_size=16 << 20).print_allocations()
        return int(re.search(r"head (\d+)", capfd.readouterr().err)[1])

    return measure


def assert_same_on_micro(planned, content):
    feeds = [random_feed(content, seed) for seed in range(3)]
    assert_same(run_micro(planned, feeds), run_micro(content, feeds), tolerance=0)


def residual_model():
    """An input that is read twice, and an inner tensor that is also an output."""
    x, a, b = (quantized("int8", (8, 32)) for _ in range(3))
    flat, y = (quantized("int8", (256,)) for _ in range(2))
    builder = ModelBuilder("residual")
    graph = builder.subgraph([x], [b, y])
    graph.add("RELU", [x], [a])
    graph.add("ADD", [a, x], [b])
    graph.add("RESHAPE", [b, constant([256])], [flat])
    graph.add("RELU6", [flat], [y])
    builder.signature("main", graph, {"x": x}, {"b": b})
    builder.metadata["note"] = b"text"
    return builder.build()


def test_plan_shrinks_the_arena_and_keeps_the_results(arena_head):
    content = residual_model()
    result = plan_offline(content)
    assert arena_head(content) == result.stock_bytes == 768
    assert arena_head(result.content) == result.planned_bytes == 512
    assert_same_on_micro(result.content, content)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(
    "name", ["ADD", "SUB", "MUL", "RELU", "RELU6", "LEAKY_RELU", "HARD_SWISH", "LOGISTIC", "TANH"]
)
def test_runtime_kernels_work_in_place(name, dtype):
    x = quantized(dtype, (5, 16))
    inputs = [x, quantized(dtype, (16,))] if name in ("ADD", "SUB", "MUL") else [x]
    options = {"alpha": 0.2} if name == "LEAKY_RELU" else {}
    content = one_operator(name, inputs, [quantized(dtype, x.shape, 1 / 256, -128)], **options)
    result = plan_offline(content)
    assert result.planned_bytes == result.stock_bytes - 80 * x.dtype.itemsize
    assert_same_on_micro(result.content, content)


def test_visual_wake_words_fits_in_55296_bytes(arena_head):
    content = corpus_model("mlperf_vww_int8").read_bytes()
    assert (arena_head(content), arena_head(plan_offline(content).content)) == (73_728, 55_296)


@pytest.mark.parametrize(
    "name",
    ["mlperf_vww_int8", "mww_okay_nabu_v1", "unet_int8", "audio_preproc_int8", "tflm_dtln_int8"],
)
def test_figures_and_results_hold_on_real_models(name, arena_head):
    content = corpus_model(name).read_bytes()
    result = plan_offline(content)
    assert arena_head(content) == result.stock_bytes
    assert arena_head(result.content) == result.planned_bytes
    assert_same_on_micro(result.content, content)


def test_the_rest_of_the_file_is_kept():
    file = io.BytesIO(residual_model())
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat")
    content = file.getvalue()
    planned = plan_offline(content).content
    assert planned.endswith(content)
    assert (len(planned) - len(content)) % 16 == 0
    assert zipfile.ZipFile(io.BytesIO(planned)).read("labels.txt") == b"cat"
    model = read_model(planned)
    assert (model.description, model.signatures[0].key) == ("residual", "main")
    assert list(model.metadata) == ["note", METADATA_NAME]
    assert_same(run_litert(planned), run_litert(content))


def test_planning_again_replaces_the_plan(arena_head):
    twice = plan_offline(plan_offline(residual_model()).content).content
    assert len(unpacked(twice).metadata) == 2
    assert arena_head(twice) == 512


def test_operator_that_only_the_device_knows_is_planned_around():
    x = tensor("int8", (100,))
    assert plan_offline(one_operator("ethos-u", [x], [x])).planned_bytes == 224


def test_weights_that_the_runtime_cannot_read_are_refused():
    with pytest.raises(UnsupportedError, match="where TFLite Micro cannot read them"):
        plan_offline(with_offset_buffers(residual_model()))


def run_command(*arguments):
    with pytest.raises(SystemExit) as exit:
        main(["plan", *map(str, arguments)])
    return exit.value.code


def test_command_writes_the_plan_but_never_over_its_input(tmp_path, capsys):
    source, planned, link = (tmp_path / name for name in ("model", "planned", "link"))
    source.write_bytes(residual_model())
    assert run_command(source, "-o", planned, "--json") == 0
    assert json.loads(capsys.readouterr().out)["planned_bytes"] == 512
    assert planned.read_bytes() == plan_offline(residual_model()).content

    link.symlink_to(source)
    assert run_command(source, "-o", link) == 2
    assert "would be overwritten" in capsys.readouterr().err
    assert source.read_bytes() == residual_model()

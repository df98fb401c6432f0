"""Sound files are read as LiteRT reads them, in every form that weights take."""

import io
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRT

from microinterp.schema import read_model
from support import (
    assert_same,
    constant,
    corpus_model,
    one_operator,
    random_values,
    run_litert,
    tensor,
)
from support.editing import packed, unpacked, with_offset_buffers

WEIGHTS = random_values("float32", (4, 6))


def adding(weights):
    x = tensor(weights.dtype, weights.shape)
    return one_operator("ADD", [x, weights], [x])


def weights_of(content, index=1):
    return read_model(content).subgraphs[0].tensors[index].data


@pytest.mark.parametrize("name", ["mlperf_kws_int8", "person_detect_int8", "mcunet_imagenet_int8"])
def test_real_model_reads_as_in_litert(name):
    content = corpus_model(name).read_bytes()
    ours, theirs = read_model(content).subgraphs[0], unpacked(content)
    for info, expected in zip(ours.tensors, theirs.subgraphs[0].tensors, strict=True):
        assert (info.name, list(info.shape)) == (expected.name.decode(), list(expected.shape))
        if info.quantization:
            assert_same(info.quantization.scales, expected.quantization.scale, tolerance=0)
        if info.data is not None:
            assert info.data.tobytes() == theirs.buffers[expected.buffer].data.tobytes()
    expected_inputs = [tuple(operator.inputs) for operator in theirs.subgraphs[0].operators]
    assert [operator.inputs for operator in ours.operators] == expected_inputs


def test_weights_are_aligned_read_only_views_of_the_file():
    content = adding(constant(WEIGHTS))
    weights, file = weights_of(content), np.frombuffer(content, np.uint8)
    assert_same(weights, WEIGHTS, tolerance=0)
    assert np.shares_memory(weights, file)
    assert (weights.ctypes.data - file.ctypes.data) % 16 == 0
    assert not weights.flags.writeable


def test_a_later_change_to_a_bytearray_does_not_reach_the_model():
    content = bytearray(adding(constant(WEIGHTS)))
    weights = weights_of(content)
    content[:] = bytes(len(content))
    assert_same(weights, WEIGHTS, tolerance=0)


def test_buffers_after_the_flatbuffer():
    content = with_offset_buffers(adding(constant(WEIGHTS)))
    assert_same(run_litert(content, np.zeros_like(WEIGHTS)), [weights_of(content)], tolerance=0)


def test_appended_zip_is_ignored():
    file = io.BytesIO(adding(constant(WEIGHTS)))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat")
    assert_same(weights_of(file.getvalue()), WEIGHTS, tolerance=0)


def test_int4_is_unpacked_as_in_litert():
    values = np.arange(-8, 7, dtype=np.int8).reshape(3, 5)
    weights = constant(values, scale=1, stored_type="INT4")
    content = one_operator("DEQUANTIZE", [weights], [tensor("float32", (3, 5))])
    assert len(unpacked(content).buffers[1].data) == 8
    assert_same(weights_of(content, 0), values)
    assert_same(run_litert(content), [values.astype(np.float32)], tolerance=0)


def test_bools_become_zero_or_one():
    model = unpacked(adding(constant([True, False, True])))
    model.buffers[1].data = [200, 0, 1]
    assert weights_of(packed(model)).view(np.uint8).tolist() == [1, 0, 1]


def test_empty_tensor_is_constant_only_without_a_writer():
    graph = read_model(adding(constant(np.zeros((0, 3), np.float32)))).subgraphs[0]
    assert [info.data is not None for info in graph.tensors] == [False, True, False]


@pytest.mark.parametrize(("old", "new"), [(18, 0), (0, 18), (18, 18)])
def test_operator_code_comes_from_either_field(old, new):
    model = unpacked(adding(constant(WEIGHTS)))
    model.operatorCodes[0].deprecatedBuiltinCode, model.operatorCodes[0].builtinCode = old, new
    assert read_model(packed(model)).subgraphs[0].operators[0].name == "MUL"


def test_operator_from_a_newer_schema_is_named_by_its_code():
    model = unpacked(adding(constant(WEIGHTS)))
    model.operatorCodes[0].builtinCode = 300
    assert read_model(packed(model)).subgraphs[0].operators[0].name == "BUILTIN_300"


def test_bias_with_the_axis_of_its_weights():
    content = adding(constant([1, 2], scale=[0.5, 0.25], axis=3))
    assert read_model(content).subgraphs[0].tensors[1].quantization.axis == 0


def test_reading_does_not_import_the_whole_tflite_package(tmp_path):
    (tmp_path / "model").write_bytes(adding(constant(WEIGHTS)))
    script = (
        "import sys, microinterp.schema as schema; schema.read_model(open('model', 'rb').read());"
        "print('tflite' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b"False"


def test_shape_signature_is_as_in_litert():
    x = tensor("float32", (1, 3), shape_signature=(-1, 3))
    content = one_operator("ABS", [x], [x])
    [details] = LiteRT(model_content=content).get_input_details()
    signature = read_model(content).subgraphs[0].tensors[0].shape_signature
    assert signature == tuple(details["shape_signature"]) == (-1, 3)

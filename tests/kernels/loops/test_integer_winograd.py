"""3x3 convolutions of bytes stay exact when they are mixed into fewer products."""

from unittest import mock

import numpy as np
import pytest

from microinterp import Interpreter
from microinterp.compiler.processor import host_target
from microinterp.kernels.loops.conv.simd.gemm import integer_winograd
from support import constant, one_operator, random_feed, run_litert, tensor
from support.processors import LESSER_PROCESSORS
from support.products import Case

pytestmark = pytest.mark.skipif(not host_target().has_pair_lanes, reason="needs products of pairs")


@pytest.fixture
def mixes(monkeypatch, tmp_path):
    """Mixes wherever that is exact, whether or not it pays. Tells whether it did."""
    monkeypatch.setenv("MICROINTERP_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(integer_winograd, "PATCH_CYCLES", -(10**6))
    kind = integer_winograd.IntegerWinogradProduct
    with mock.patch.object(kind, "emit", autospec=True, side_effect=kind.emit) as emit:
        yield lambda: emit.called


def assert_exact(model, x, threads=1):
    (result,) = Interpreter(model_content=model, engine="numba", num_threads=threads).run(x)
    np.testing.assert_array_equal(result, run_litert(model, x)[0])


@pytest.mark.parametrize("cpu", ["", *LESSER_PROCESSORS[1:3]])
@pytest.mark.parametrize(
    ("dtype", "image", "channels", "options"),
    [
        ("int8", (2, 25, 14, 37), 83, {}),
        ("uint8", (1, 6, 11, 3), 5, {"padding": "VALID"}),
        ("int8", (1, 13, 9, 8), 22, {"dilation_h_factor": 3, "dilation_w_factor": 2}),
    ],
)
def test_equals_litert(dtype, image, channels, options, cpu, mixes, monkeypatch):
    monkeypatch.setenv("MICROINTERP_CPU", cpu)
    case = Case(dtype, 1)
    weights, bias, y = case.filters((channels, 3, 3, image[3]), 0, 9 * image[3])
    options = {"stride_h": 1, "stride_w": 1, "padding": "SAME"} | options
    model = one_operator("CONV_2D", [case.input(image), weights, bias], [y], **options)
    assert_exact(model, *random_feed(model), threads=2)
    assert mixes()


@pytest.mark.parametrize(("depth", "fits"), [(114, True), (115, False)])
def test_the_largest_sums_are_exact_or_left_alone(depth, fits, mixes):
    x = tensor("int8", (1, 8, 8, depth), 1.0, -128)
    weights = constant(np.full((2, 3, 3, depth), [[[[-128]]], [[[127]]]], np.int8), scale=1.0)
    bias, y = constant(np.int32([0, 0]), scale=1.0), tensor("int8", (), 2.0**18 + 9999)
    options = {"stride_h": 1, "stride_w": 1, "padding": "SAME"}
    model = one_operator("CONV_2D", [x, weights, bias], [y], **options)
    assert_exact(model, np.full(x.shape, 127, np.int8))
    assert mixes() == fits

"""Products with long rows or many weights, which are cut up in ways of their own."""

import pytest

from microinterp.kernels.loops.conv.simd.gemm.schedule import VectorProduct
from microinterp.kernels.loops.conv.simd.gemm.winograd import WinogradProduct
from microinterp.schema import ModelBuilder, one_operator
from support import assert_matches_litert, assert_same, run_microinterp
from support.models import apply
from support.products import Case
from support.schedules import reaching, reaching_on


@pytest.mark.parametrize(
    ("dtype", "taps", "stride", "dilation", "schedule"),
    [
        ("float32", 3, 1, 1, WinogradProduct),
        ("float32", 4, 2, 1, WinogradProduct),
        ("float32", 2, 2, 1, VectorProduct),
        ("int8", 5, 1, 3, VectorProduct),
    ],
)
def test_a_long_row_is_divided_as_rows_are(dtype, taps, stride, dilation, schedule):
    case = Case(dtype, taps)
    weights, bias, y = case.filters((40, 1, taps, 24), 0, taps * 24)
    options = {"padding": "SAME", "stride_h": 1, "stride_w": stride, "dilation_w_factor": dilation}
    model = one_operator("CONV_2D", [case.input((2, 1, 301, 24)), weights, bias], [y], **options)
    with reaching(schedule, lambda made: made.loop.y.shape[2] == 1):
        assert_matches_litert(model, None, "numba")


def test_streamed_weights_with_a_residual():
    case, builder = Case("float32", 0), ModelBuilder()
    weights, bias, _ = case.filters((270, 270), 0, 270)
    x = case.input((500, 270))
    graph = builder.subgraph([x])
    graph.outputs = [apply(graph, "ADD", x, apply(graph, "FULLY_CONNECTED", x, weights, bias))]
    with reaching(VectorProduct, lambda made: made.tiling.streams_weights):
        alone = assert_matches_litert(builder.build(), None, "numba")
    assert_same(run_microinterp(builder.build(), None, "numba", num_threads=2), alone, tolerance=0)


@pytest.mark.parametrize("units", [8, 64])
@pytest.mark.parametrize("depth", [1024, 2048])
def test_rows_that_share_a_set_of_the_cache_leave_room_in_it(depth, units):
    case = Case("float32", 0)
    weights, bias, y = case.filters((units, depth), 0, depth)
    model = one_operator("FULLY_CONNECTED", [case.input((13, depth)), weights, bias], [y])

    def leaves_room(made):
        return made.tiling.rows * made.tiling.columns < made.code.target.cache_ways

    with reaching_on("haswell", model, VectorProduct, leaves_room):
        assert_matches_litert(model, None, "numba")

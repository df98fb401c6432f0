"""The proof that a cheaper output stage equals the reference."""

import tracemalloc

import numpy as np
import pytest

from microinterp.kernels.codegen import Target
from microinterp.kernels.loops.conv.requantize import arrays, forms, one_lane, vector, x86
from microinterp.kernels.loops.conv.requantize.proof import Line, prove
from microinterp.kernels.loops.conv.requantize.reference import Rescale
from microinterp.kernels.loops.conv.requantize.requantizer import Rescaling
from support import constant, one_operator, tensor
from support.devices import Device, assert_equals_host, with_feeds
from support.processors import LESSER_PROCESSORS
from support.running import assert_same, run_microinterp

FACTORS = np.append(2.0 ** np.random.default_rng(0).uniform(-9, -1, 12), [1 / 4, 1 / 64, 1 / 6])
SUMS = np.arange(-70_000, 70_000, dtype=np.int32)[:, None]


def stage_of(rounding, low=-128, factors=FACTORS, dtype="int8"):
    return Rescale(None, factors, rounding, -3, (low, 127), np.dtype(dtype))


def job_of(stage, bound=1e6):
    reach = np.full(len(stage.factors), float(bound))
    target = Target("x86_64", features=frozenset({"avx2", "fma"}))
    return Rescaling(stage, -reach, reach, target)


@pytest.mark.parametrize("rounding", ["double", "short"])
def test_the_references_line_is_the_reference(rounding):
    stage = stage_of(rounding, factors=[*FACTORS, 0, 0.7, 1.5, 9])
    slope, offset, borrow = Line.of(stage)
    line = np.floor(SUMS * slope + (offset - borrow * (SUMS < 0)))
    assert np.array_equal(line.clip(-125, 130), stage.scaled(SUMS, *stage.tables))


def test_a_line_must_be_the_references():
    stage = stage_of("double")
    own = Line.of(stage)
    assert prove(stage, own).all()
    for field in ("slope", "offset", "borrow"):
        assert not prove(stage, own._replace(**{field: getattr(own, field) + 2.0**-40})).any()
    assert not prove(stage_of("float64"), Line(FACTORS)).any()


def test_only_a_rectified_stage_may_neglect_negative_ties():
    line = Line.of(stage_of("double"))._replace(borrow=0.0)
    assert prove(stage_of("double", low=-3), line).all()
    assert not prove(stage_of("double", low=-4), line).any()


@pytest.mark.parametrize("rounding", ["double", "float64"])
def test_a_function_is_proved_exactly_where_it_equals_the_reference(rounding):
    stage = stage_of(rounding)

    def candidate(sums):
        return np.floor(sums * FACTORS + 0.5).clip(-125, 130)

    equal = (candidate(SUMS) == stage.scaled(SUMS, *stage.tables)).all(axis=0)
    assert not equal.all()
    assert np.array_equal(prove(stage, candidate), equal)
    assert prove(stage, lambda sums: stage.scaled(sums, *stage.tables)).all()


@pytest.mark.parametrize("low", [-128, -3])
@pytest.mark.parametrize("rounding", ["double", "float64"])
def test_the_fast_forms_pass_on_usual_factors(rounding, low):
    job = job_of(stage_of(rounding, low, FACTORS[:12]))
    assert rounding == "float64" or arrays._in_integers(job.stage, None, lambda table: table)
    assert one_lane.shifted_high_word(job)
    assert all(cheapest(job) for cheapest, *_ in forms.VECTORS.values())


@pytest.mark.parametrize("rounding", ["double", "short", "float64"])
def test_no_form_in_int32_takes_wider_sums(rounding):
    job = job_of(stage_of(rounding), 1 << 31)
    cheapest = [offered[0] for offered in forms.VECTORS.values()]
    assert not any(form(job) for form in (*forms.ONE_LANE, *cheapest, vector.high_product))


@pytest.mark.parametrize("low", [-128, -3])
@pytest.mark.parametrize("rounding", ["double", "float64"])
def test_one_multiply_add_gives_the_reference_for_every_sum(rounding, low):
    stage = stage_of(rounding, low, [*FACTORS, 0, 1e-9, 2e-5, 1.7])
    form = x86.one_fma(job_of(stage, 70_000))
    lifted, (slope, addend, *below) = form.lifted(SUMS), form.tables
    if below:
        other_addend, pivot, further = below
        addend = np.where(lifted < pivot, other_addend, addend)
        lifted = np.where(lifted < pivot, lifted + further, lifted)
    results = np.rint(lifted.view(np.float32) * np.float64(slope) + addend) - x86.MIDDLE
    assert np.array_equal(results.clip(low, 127), stage.formula(SUMS, *stage.tables))


@pytest.mark.parametrize("form", [x86.one_fma, one_lane.shifted_high_word])
def test_a_vocabulary_of_channels_is_proved_in_little_memory(form):
    few, many = (stage_of("float64", factors=np.tile(FACTORS, count)) for count in (1, 401))
    tracemalloc.start()
    tables = form(job_of(many, 70_000)).tables
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20
    for table, expected in zip(tables, form(job_of(few, 70_000)).tables, strict=True):
        assert np.array_equal(table, np.tile(expected, 401))


def test_the_moved_form_passes_on_usual_factors_if_rectified():
    factors = FACTORS[FACTORS < 1 / 8]
    assert one_lane.moved_high_word(job_of(stage_of("double", -3, factors)))
    assert not one_lane.moved_high_word(job_of(stage_of("double", -4, factors)))


@pytest.mark.parametrize("rounding", ["double", "short"])
def test_the_scalar_form_passes_on_wide_outputs_and_extreme_factors(rounding):
    stage = stage_of(rounding, -128, [0, 1e-9, 0.7, 9], "int16")
    assert one_lane.shifted_high_word(job_of(stage))


@pytest.mark.parametrize("low", [-128, -3])
def test_the_vector_form_passes_on_usual_and_vanishing_factors(low):
    stage = stage_of("double", low, [*FACTORS[:12], 0, 1e-9])
    assert vector.high_product(job_of(stage))


def extreme_layers():
    """Models and feeds whose factors and biases drive each form to its limits, and past them."""
    rng = np.random.default_rng(0)
    kinds = [("CONV_2D", "int8", 0), ("CONV_2D", "int16", 0), ("FULLY_CONNECTED", "int8", 0)]
    kinds += [("CONV_2D", "int8", 1), ("FULLY_CONNECTED", "int16", 0)]
    for name, dtype, is_rectified in kinds:
        for powers, most_bias in ((-34, -1), 2**29), ((-26, -20), 2**31 - 2**24), ((-8, 6), 9):
            scales = 2.0 ** np.append(rng.uniform(*powers, 5), rng.integers(*powers, 3))
            is_window = name == "CONV_2D"
            weights = rng.integers(-2, 3, (8, *(1, 1) * is_window, 2), np.int8)
            bias = rng.integers(-most_bias, most_bias, 8, np.int32 if dtype == "int8" else np.int64)
            x, y = (
                tensor(dtype, (1, 1, 999, 2), 1.0),
                tensor(dtype, (), 1.0, -7 * (dtype == "int8")),
            )
            operands = [x, constant(weights, scale=scales), constant(bias, scale=scales)]
            options = {"stride_h": 1, "stride_w": 1} if is_window else {}
            options["activation"] = "RELU" if is_rectified else "NONE"
            yield with_feeds(one_operator(name, operands, [y], **options))


@pytest.mark.parametrize("cpu", ["", *LESSER_PROCESSORS[:2]])
def test_extreme_factors_are_exact_when_compiled(cpu, monkeypatch):
    monkeypatch.setenv("MICROINTERP_CPU", cpu)
    for model, feeds in extreme_layers():
        assert_same(run_microinterp(model, feeds, "numba"), run_microinterp(model, feeds, "numpy"))


@pytest.mark.parametrize("target", ["aarch64-linux", "cortex-m55"])
def test_extreme_factors_are_exact_on_arm_vectors(target, tmp_path):
    assert_equals_host(Device(target), list(extreme_layers()), tmp_path)

"""The accuracy of the compiled elementary functions."""

import math

import numpy as np
import pytest

from microinterp.kernels.codegen import gelu, logistic
from microinterp.kernels.codegen.lowering.elementary import rough_decay
from microinterp.kernels.numerics.activation_range import bounded
from microinterp.kernels.numerics.quantize import quantize
from support.elementwise import run_map
from support.processors import every_compiler, every_processor

SPECIAL = [0, -0.0, np.inf, -np.inf, np.nan, 1e-45, -1e-45, 1, 88.72, 88.73, -103.9, 3.4e38]


def samples():
    """Floats of every size and sign, and many of the sizes that models meet."""
    rng = np.random.default_rng(0)
    any_bits = rng.integers(0, 2**32, 30_000, np.uint32).view(np.float32)
    usual = [rng.uniform(-size, size, 30_000) for size in (1, 10, 110)]
    near_zeros_of_sine = np.arange(3000) * (np.pi / 2)
    near_zeros_of_sine = np.append(near_zeros_of_sine, np.arange(39_000, 42_000) * (np.pi / 2))
    parts = [SPECIAL, any_bits[np.isfinite(any_bits)], *usual, near_zeros_of_sine]
    return np.concatenate(parts).astype(np.float32)


@every_compiler
@pytest.mark.parametrize("function", [np.exp, np.expm1, np.log, np.tanh, np.sin, np.cos])
@np.errstate(all="ignore")
def test_results_are_within_three_ulp(function, processor):
    x = samples()
    result, expected = run_map(processor, function, [x], "f4"), function(np.float64(x))
    rounded = expected.astype(np.float32)
    is_special = ~np.isfinite(rounded) | (expected == 0)
    np.testing.assert_array_equal(result[is_special], rounded[is_special])
    assert (np.signbit(result) == np.signbit(expected))[expected == 0].all()
    assert (abs(result - expected) / np.spacing(abs(rounded)))[~is_special].max() <= 3


@every_processor
@np.errstate(all="ignore")
def test_logistic_keeps_its_precision_in_the_tails(processor):
    x = samples()
    expected = logistic(np.float64(x))
    np.testing.assert_allclose(run_map(processor, logistic, [x], "f4"), expected, 5e-7, 1e-38)


@every_processor
@np.errstate(all="ignore")
def test_gelu_is_close_everywhere_and_zero_far_below(processor):
    x = samples()
    x = x[x != -np.inf]
    expected = 0.5 * np.float64(x) * np.vectorize(math.erfc)(np.float64(x) * -math.sqrt(0.5))
    result = run_map(processor, gelu, [x], "f4")
    np.testing.assert_allclose(result, expected, 1e-7, 3e-7)
    np.testing.assert_allclose(result[x > -1], expected[x > -1], 2e-6, 1e-44)
    assert not result[x <= -13].any()


@every_compiler
def test_the_widest_bounds_change_only_infinities(processor):
    x, largest = samples(), float(np.finfo(np.float32).max)
    result = run_map(processor, lambda real: bounded(real, -largest, largest), [x], "f4")
    np.testing.assert_array_equal(result.view("i4"), x.clip(-largest, largest).view("i4"))


@every_compiler
@pytest.mark.parametrize(("is_coarse", "least"), [(False, 3e-7), (True, 1.03e-4)])
@np.errstate(all="ignore")
def test_rough_decay_loses_digits_only_far_down(is_coarse, least, processor):
    x = -abs(samples())
    result = run_map(processor, lambda y: rough_decay(y, is_coarse), [x], "f4")
    expected, is_near = np.exp(np.float64(x)), x > -87
    assert np.all(abs(result / expected - 1)[is_near] < least - 1e-7 * x[is_near])
    assert not result[x < -88].any()
    assert np.isnan(result[np.isnan(x)]).all()


@every_compiler
@pytest.mark.parametrize(
    ("scale", "dtype"),
    [(1 / 255, "i1"), (0.25, "u1"), (1 - 2.0**-24, "i1"), (1 - 2.0**-24, "i2"), (3e-5, "i2")],
)
@np.errstate(all="ignore")
def test_quantising_divides_exactly_beside_every_tie(scale, dtype, processor):
    scale = float(np.float32(scale))
    ties = np.float32((np.arange(-33_000, 33_000) + 0.5) * scale).view(np.int32)
    x = np.append(samples(), np.int32(ties + np.arange(-2, 3)[:, None]).view(np.float32))

    def formula(real):
        return quantize(real, scale, 201 if dtype == "u1" else -7, dtype)

    np.testing.assert_array_equal(run_map(processor, formula, [x], dtype), formula(x))


@every_compiler
@np.errstate(all="ignore")
def test_float16_converts_as_in_numpy(processor):
    halves = np.arange(65536, dtype=np.uint16).view(np.float16)
    singles = halves.astype(np.float32)
    np.testing.assert_array_equal(run_map(processor, lambda x: x, [halves], "f4"), singles)
    singles = np.concatenate([singles, (singles[1:] + singles[:-1]) / 2, samples()])
    result = run_map(processor, lambda x: x, [singles], "f2")
    np.testing.assert_array_equal(result, singles.astype(np.float16))

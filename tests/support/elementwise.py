"""What the tests of elementwise operators and formulas share."""

from dataclasses import replace

import numpy as np

from microinterp.kernels.loops.elementwise import Map
from microinterp.memory import Tensor
from microinterp.schema import Quantization, one_operator
from support.running import assert_same, run_litert, run_microinterp


def run_map(processor, formula, arrays, dtype):
    """A formula of arrays that broadcast, as an engine computes it."""
    output = Tensor.holding(np.zeros(np.broadcast_shapes(*map(np.shape, arrays)), dtype))
    processor.prepare([Map(formula, map(Tensor.holding, arrays), output)])()
    return output.data


def real_values(stored, info):
    """The float64 values that a tensor's stored ones stand for."""
    if info.quantization is None:
        return stored.astype(np.float64)
    return (stored - info.quantization.zero_points[0]) * float(info.quantization.scales[0])


def ideal(real, info):
    """Real values as a tensor stores them, with ties away from zero."""
    if info.quantization is None:
        return np.asarray(real).astype(info.dtype)
    steps = np.clip(real / float(info.quantization.scales[0]), -1e6, 1e6)
    stored = np.trunc(steps + np.copysign(0.5, steps)) + info.quantization.zero_points[0]
    return np.clip(stored, np.iinfo(info.dtype).min, np.iinfo(info.dtype).max).astype(info.dtype)


def holding(real, dtype, scale=None, zero_point=0):
    """A kernel's input with these real values. Only 8- and 16-bit integers take the scale."""
    output = empty(dtype, scale, zero_point)
    return Tensor.holding(ideal(np.asarray(real, np.float64), output), output.quantization)


def empty(dtype, scale=None, zero_point=0):
    """A kernel's output. An int16 is symmetric."""
    if scale is None or np.dtype(dtype).kind == "f":
        return Tensor(dtype)
    return Tensor(dtype, (), Quantization.of(scale, 0 if dtype == np.int16 else zero_point))


def assert_matches_litert_in_float32(name, inputs, output, feed, engine, **options):
    """Check a float16 operator against LiteRT's float32 one, rounded."""
    results = run_microinterp(one_operator(name, inputs, [output], **options), feed, engine)
    *wide, wide_output = (replace(t, dtype=np.dtype(np.float32)) for t in (*inputs, output))
    model = one_operator(name, wide, [wide_output], **options)
    [expected] = run_litert(model, [values.astype(np.float32) for values in feed])
    assert_same(results, [expected.astype(np.float16)], tolerance=1e-3)

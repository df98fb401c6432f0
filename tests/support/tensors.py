"""Makers of tensors, and of values to feed them."""

import numpy as np

from microinterp.schema import Quantization, TensorInfo, read_model


def tensor(dtype, shape=(), scale=None, zero_point=0, *, axis=0, name="", **fields):
    """A tensor that is quantised only if it is given a scale, or a scale for each channel."""
    quantization = None if scale is None else Quantization.of(scale, zero_point, axis)
    return TensorInfo(name, np.dtype(dtype), tuple(map(int, shape)), quantization, **fields)


def quantized(dtype, shape=(), scale=None, zero_point=None, **fields):
    """A tensor of real values in any type: 8- and 16-bit integers span about -8 to 8 by default.

    Other types get no scale, so that one test can serve every type.
    """
    dtype = np.dtype(dtype)
    if dtype.name not in ("int8", "uint8", "int16"):
        return tensor(dtype, shape, **fields)
    if scale is None:
        scale = 16 / (256**dtype.itemsize - 1)
    if zero_point is None:
        zero_point = {"int8": -3, "uint8": 125, "int16": 0}[dtype.name]
    return tensor(dtype, shape, scale, zero_point, **fields)


def constant(values, dtype=None, scale=None, zero_point=0, **fields):
    """A tensor with fixed values. Python's integers become int32, and its floats float32."""
    array = np.asarray(values, dtype)
    if dtype is None and not isinstance(values, np.ndarray | np.generic):
        array = array.astype({"i": np.int32, "f": np.float32}.get(array.dtype.kind, array.dtype))
    return tensor(array.dtype, array.shape, scale, zero_point, data=array, **fields)


def random_values(dtype, shape=(), seed=0, low=None, high=None):
    """Values from `low` to `high` inclusive. `seed` is a number or a NumPy generator.

    The default is the whole range of an 8- or 16-bit integer, up to 1000 in size for a wider one,
    and -4 to 4 for a float.
    """
    dtype, rng = np.dtype(dtype), np.random.default_rng(seed)
    if dtype.kind == "c":
        real, imaginary = (random_values(float, shape, rng, low, high) for _ in range(2))
        return np.asarray(real + 1j * imaginary, dtype)
    lowest, highest = _usual_range(dtype)
    low, high = lowest if low is None else low, highest if high is None else high
    if dtype.kind == "f":
        return np.asarray(rng.uniform(low, high, shape), dtype)
    return np.asarray(rng.integers(low, high, shape, endpoint=True), dtype)


def _usual_range(dtype):
    if dtype.kind in "fb":
        return (-4, 4) if dtype.kind == "f" else (0, 1)
    bounds = np.iinfo(dtype)
    return (bounds.min, bounds.max) if dtype.itemsize <= 2 else (max(bounds.min, -1000), 1000)


def every_value(dtype):
    """Each value of an 8- or 16-bit integer type, rising."""
    bounds = np.iinfo(dtype)
    return np.arange(bounds.min, bounds.max + 1).astype(dtype)


def random_feed(model, seed=0):
    """A random array for each input of a model."""
    graph, rng = read_model(model).subgraphs[0], np.random.default_rng(seed)
    inputs = [graph.tensors[index] for index in graph.inputs]
    return [random_values(info.dtype, info.shape, rng) for info in inputs]

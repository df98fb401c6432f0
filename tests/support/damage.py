"""Ways to damage a model: its bytes, or one fact in its records."""

from dataclasses import replace

import numpy as np

from microinterp.kernels import REGISTRY
from microinterp.schema import Quantization, read_model, write_model
from support.tensors import random_values

_INTEGERS = [0, 0, 1, 1, 2, 3, 4, 7, -1, -1, -2, -5, 64, 255, 2**16, 2**24, 2**31 - 1, -(2**31)]
_FLOATS = [0.0, 1.0, -1.0, 1e-45, 1e-30, 1e-9, 1e9, 1e30, 3e38, -3e38, np.inf, -np.inf, np.nan]
_SIZES = [0, 0, 1, 1, 2, 3, 5, 8, 300]
_TYPES = ["float32", "float16", "int8", "uint8", "int16", "int32", "int64", "bool", "complex64"]


def with_damaged_bytes(content, rng):
    copy = np.frombuffer(content, np.uint8).copy()
    spots = rng.integers(len(copy), size=rng.integers(1, 5))
    copy[spots] = rng.choice([0, 1, 2, 0x7F, 0x80, 0xFF, rng.integers(256)], len(spots))
    return copy.tobytes()


def with_damaged_records(content, rng):
    """A file whose offsets are sound, so that the damage reaches the kernels."""
    model = read_model(content)
    for _ in range(_pick([1, 1, 2, 3], rng)):
        graphs = _change_one(model.subgraphs, lambda graph: _damaged_graph(graph, rng), rng)
        model = replace(model, subgraphs=graphs)
    return write_model(model)


def _pick(choices, rng):
    return choices[rng.integers(len(choices))]


def _change_one(items, change, rng):
    chosen = rng.integers(max(len(items), 1))
    return tuple(change(item) if at == chosen else item for at, item in enumerate(items))


def _change_list(items, choices, rng):
    """Replace, drop or add one item."""
    at = rng.integers(len(items) + 1)
    return (*items[:at], *[_pick(choices, rng)] * rng.integers(2), *items[at + rng.integers(2) :])


def _damaged_graph(graph, rng):
    indices = range(-1, len(graph.tensors))
    kind = _pick(["ends", "sizes", *["operator"] * 4, *["tensor"] * 6], rng)
    if kind == "ends":
        side = _pick(["inputs", "outputs"], rng)
        return replace(graph, **{side: _change_list(getattr(graph, side), indices, rng)})
    if kind == "operator":
        changed = _change_one(graph.operators, lambda op: _damaged_operator(op, indices, rng), rng)
        return replace(graph, operators=changed)
    if kind == "tensor":
        tensors = _change_one(graph.tensors, lambda tensor: _damaged_tensor(tensor, rng), rng)
        return replace(graph, tensors=tensors)
    # One size changes wherever it occurs, so that the operands still fit each other.
    sizes = [size for tensor in graph.tensors for size in tensor.shape] or [1]
    swap = {_pick(sizes, rng): _pick(_SIZES[:-1], rng)}
    tensors = [_reshaped(t, tuple(swap.get(size, size) for size in t.shape)) for t in graph.tensors]
    return replace(graph, tensors=tuple(tensors))


def _damaged_operator(operator, indices, rng):
    kind = _pick(["inputs", "outputs", "intermediates", "name", *["option"] * 5], rng)
    if kind == "name":
        return replace(operator, name=_pick(sorted(REGISTRY), rng), options={})
    if kind != "option":
        return replace(operator, **{kind: _change_list(getattr(operator, kind), indices, rng)})
    options = _change_one(
        list(operator.options.items()), lambda item: (item[0], _other_value(item[1], rng)), rng
    )
    return replace(operator, options=dict(options), custom_options=b"")


def _other_value(value, rng):
    if isinstance(value, bool):
        return not value
    if isinstance(value, tuple):
        return _change_list(value, _INTEGERS, rng)
    if isinstance(value, str):
        return int(rng.integers(6))
    return _pick(_FLOATS if isinstance(value, float) else _INTEGERS, rng)


def _reshaped(tensor, shape):
    data = None if tensor.data is None else np.resize(tensor.data, shape)
    return replace(tensor, shape=shape, data=data, shape_signature=None)


def _damaged_tensor(tensor, rng):
    kind = _pick(["shape", "shape", "type", "scale", "values", "values", "variable"], rng)
    if kind == "shape":
        sizes = _SIZES + _INTEGERS * (tensor.data is None)
        return _reshaped(tensor, _change_list(tensor.shape, sizes, rng))
    if kind == "type":
        dtype = np.dtype(_pick(_TYPES, rng))
        data = None if tensor.data is None else random_values(dtype, tensor.shape, rng, 0, 1)
        return replace(tensor, dtype=dtype, data=data, stored_type=None)
    if kind == "variable":
        return replace(tensor, is_variable=not tensor.is_variable)
    if kind == "values" and tensor.data is not None and not tensor.stored_type:
        data = np.array(tensor.data)
        odd = np.array(_pick(_FLOATS if tensor.dtype.kind == "f" else _INTEGERS, rng))
        with np.errstate(all="ignore"):
            data.reshape(-1)[rng.integers(max(data.size, 1)) :][: _pick([1, 9], rng)] = odd
        return replace(tensor, data=data)
    axis = int(rng.integers(max(len(tensor.shape), 1)))
    count = _pick([0, 1, 1, 1, *(size for size in tensor.shape[axis:][:1] if 0 < size < 999)], rng)
    scales = [_pick(_FLOATS[:-3], rng)] * count
    return replace(tensor, quantization=Quantization.of(scales, _pick([0, 0, 127, -9], rng), axis))

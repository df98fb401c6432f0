"""Real values in and out of a session, in batches of any size."""

import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from microinterp.arguments import as_array, check_count
from microinterp.kernels.fixed_point import round_away
from microinterp.memory import Tensor
from microinterp.schema import Array, InputError
from microinterp.session import Session


def predict(session: Session, values: Sequence[ArrayLike], workers: int | None) -> list[Array]:
    """Real values in and out, for any number of samples."""
    inputs, outputs = session.graph.inputs, session.graph.outputs
    check_count(inputs, values)
    arrays = [to_stored(t, as_array(t, value)) for t, value in zip(inputs, values, strict=True)]
    if all(array.shape == tensor.shape for tensor, array in zip(inputs, arrays, strict=True)):
        return list(map(to_real, outputs, session.run(arrays)))
    feeds, counts = zip(*map(_in_runs, inputs, arrays), strict=True)
    if len({len(feed) for feed in feeds}) > 1 or len(set(counts) - {None}) > 1:
        shapes = ", ".join(str(list(array.shape)) for array in arrays)
        raise InputError(f"the inputs must have equally many samples but have shapes {shapes}")
    results = _run_each(session, feeds, workers or _core_count())
    rows = next(
        ((n, t.shape[0]) for t, n in zip(inputs, counts, strict=True) if n is not None), None
    )
    if rows:
        results = [_joined(result, *rows) for result in results]
    return list(map(to_real, outputs, results))


def to_stored(tensor: Tensor, real: Array) -> Array:
    """Real values in the tensor's type: quantised as by QUANTIZE, or else converted unchanged."""
    if real.dtype.kind not in ("biufc" if tensor.dtype.kind == "c" else "biuf"):
        raise InputError(f"input {tensor} cannot take values of type {real.dtype}")
    with np.errstate(all="ignore"):
        if tensor.is_quantized:
            if np.isnan(real).any():
                raise InputError(f"input {tensor} is quantised and cannot hold a NaN")
            scales, zero_points = _scaling(tensor)
            steps = round_away(real.astype(np.float32, copy=False) / scales)
            # float32 holds every 16-bit integer, but not the ends of wider types.
            steps = steps.astype(np.float32 if tensor.dtype.itemsize <= 2 else float, copy=False)
            limits = np.iinfo(tensor.dtype)
            return np.asarray(np.clip(steps + zero_points, limits.min, limits.max), tensor.dtype)
        stored = real.astype(tensor.dtype, copy=False)
    if tensor.dtype.kind in "biu" and stored is not real and not np.array_equal(stored, real):
        raise InputError(f"input {tensor} has no scale, and these values do not fit its type")
    return stored


def to_real(tensor: Tensor, stored: Array) -> Array:
    """Quantised values as float32. Others are real already."""
    if not tensor.is_quantized:
        return stored
    scales, zero_points = _scaling(tensor)
    return np.asarray((stored.astype(np.float32) - zero_points) * scales)


def _scaling(tensor: Tensor) -> tuple[Array, Array]:
    """Scales and zero points, shaped to broadcast against the tensor's last axes."""
    quantization = tensor.quantization
    if quantization is None or not quantization.per_channel:
        return np.array(tensor.scale, np.float32), np.array(tensor.zero_point, np.float32)
    shape = (-1,) + (1,) * (tensor.rank - 1 - quantization.axis)
    return quantization.scales.reshape(shape), quantization.zero_points.astype("f4").reshape(shape)


def _in_runs(tensor: Tensor, array: Array) -> tuple[Array, int | None]:
    """A batch with a leading axis of inferences, and its rows if they lay along the model's own."""
    shape = tensor.shape
    if array.ndim == len(shape) + 1 and array.shape[1:] == shape:
        return np.ascontiguousarray(array), None
    if array.ndim == len(shape) - 1 and array.shape == shape[1:]:
        array = array[np.newaxis]
    if not (shape and shape[0] and array.ndim == len(shape) and array.shape[1:] == shape[1:]):
        wanted = ", ".join(["N", *map(str, shape[1:])])
        raise InputError(f"input {tensor} needs shape [{wanted}] but got {list(array.shape)}")
    count = len(array)
    if spare := -count % shape[0]:
        array = np.concatenate([array, np.repeat(array[-1:], spare, axis=0)])
    return np.ascontiguousarray(array).reshape(len(array) // shape[0], *shape), count


def _run_each(session: Session, feeds: Sequence[Array], workers: int) -> list[Array]:
    outputs, runs = session.graph.outputs, len(feeds[0])
    if runs == 0 or (runs > 1 and session.execute_batch):
        results = [np.empty((runs, *tensor.shape), tensor.dtype) for tensor in outputs]
        if runs and session.execute_batch:
            session.execute_batch(feeds, results, workers)
        return results
    columns = list(zip(*map(session.run, zip(*feeds, strict=True)), strict=True))
    for tensor, column in zip(outputs, columns, strict=True):
        if len({array.shape for array in column}) > 1:
            raise InputError(
                f"output {tensor.name!r} differs in shape by sample; pass one at a time"
            )
    return [np.stack(column) for column in columns]


def _joined(result: Array, count: int, rows: int) -> Array:
    """The results of all inferences along one batch axis, if the output has the inputs' own."""
    if result.shape[1:2] != (rows,):
        return result
    return result.reshape(len(result) * rows, *result.shape[2:])[:count]


def _core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

"""Real values in and out of a session, in batches of any size."""

from collections.abc import Sequence
from itertools import repeat
from operator import call

import numpy as np
from numpy.typing import ArrayLike

from microinterp.compiler.hashing import core_count
from microinterp.memory import Tensor
from microinterp.memory.strings import StringTensor
from microinterp.runtime.inputs import as_array, check_count
from microinterp.runtime.model import LoadedModel
from microinterp.runtime.session import Session
from microinterp.schema import Array, InputError
from microinterp.schema.errors import takes_memory


@takes_memory("predicting")
def predict(loaded: LoadedModel, values: Sequence[ArrayLike]) -> list[Array]:
    """Real values in and out, for any number of samples."""
    if loaded.has_free_axes:
        loaded.size_free_axes(values, is_exact=False)
    session = loaded.session(0)
    inputs = session.graph.inputs
    check_count(inputs, values)
    arrays = list(map(as_array, inputs, values))
    if [array.shape for array in arrays] == [tensor.shape for tensor in inputs]:
        results = session.run(list(map(call, session.quantizers, arrays)))
        return list(map(call, session.dequantizers, results))
    feeds, counts = zip(*map(_in_runs, inputs, arrays), strict=True)
    if len({len(feed) for feed in feeds}) > 1 or len(set(counts) - {None}) > 1:
        shapes = ", ".join(str(list(array.shape)) for array in arrays)
        raise InputError(f"the inputs must have equally many samples but have shapes {shapes}")
    for tensor, count in zip(inputs, counts, strict=True):
        if count and count % tensor.shape[0]:
            _check_padding(tensor, count, session.graph.outputs)
    shared = repeat(workers := loaded.settings.threads or core_count())
    results = _run_each(session, list(map(call, session.quantizers, feeds, shared)), workers)
    results = list(map(call, session.dequantizers, results, shared))
    rows = next(
        ((n, t.shape[0]) for t, n in zip(inputs, counts, strict=True) if n is not None), None
    )
    return [_joined(result, *rows) for result in results] if rows else results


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


def _check_padding(tensor: Tensor, count: int, outputs: Sequence[Tensor]) -> None:
    """Rows that fill up a last batch are harmless only if each row has results of its own."""
    if not any(output.is_dynamic or tensor.shape[0] in output.shape for output in outputs):
        raise InputError(
            f"input {tensor} gives one answer for {tensor.shape[0]} rows, but got {count}"
        )


def _run_each(session: Session, feeds: Sequence[Array], workers: int) -> list[Array]:
    outputs, runs = session.graph.outputs, len(feeds[0])
    has_strings = any(isinstance(t, StringTensor) for t in (*session.graph.inputs, *outputs))
    if runs == 0 or (runs > 1 and not has_strings and session.execute_batch):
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

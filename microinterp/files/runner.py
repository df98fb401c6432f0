"""Runs batches of samples from files, on the engine that should finish first."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from microinterp.compiler.hashing import core_count
from microinterp.files.entry import Entry
from microinterp.files.values import real_values, stored_values
from microinterp.interpreter import EngineName, Interpreter
from microinterp.kernels.kernel import Match
from microinterp.schema import Array

# Rough costs in seconds. Only their ratios matter, and those change little between machines.
NUMPY_PER_OPERATOR, NUMPY_PER_ELEMENT = 2e-5, 5e-9
LOADING_COMPILED_CODE, COMPILING_PER_OPERATOR = 0.1, 0.03

WORTH_A_COMPILED_QUANTIZER = 1 << 18
"""The values in a batch."""


class Runner:
    """A model, loaded for about so many inferences. Arrays have an axis of samples first."""

    def __init__(
        self,
        entry: Entry,
        inferences: int,
        engine: EngineName,
        match: Match,
        progress: Callable[[int, int], None] | None,
    ) -> None:
        self.entry = entry
        self.interpreter = _load(entry, inferences, engine, match, progress)
        self.output_size = sum(port.size for port in entry.outputs)

    def run(
        self, arrays: Sequence[Array], count: int, *, resets: bool, is_sequence: bool = True
    ) -> Iterator[list[Array]]:
        """The stored outputs, in one piece unless their shapes depend on the data.

        Inputs that lack the model's type are quantised. State carries over within a sequence.
        """
        self._resize(arrays)
        session, workers = self.interpreter._loaded.session(0), core_count()
        stored = list(arrays)
        for position, (array, port) in enumerate(zip(arrays, self.entry.inputs, strict=True)):
            if array.dtype != port.dtype and array.size >= WORTH_A_COMPILED_QUANTIZER:
                stored[position] = session.quantizers[position](array, workers)
            elif array.dtype != port.dtype:
                stored[position] = stored_values(array, port.info)
        if count > 1 and session.execute_batch:
            results = [np.empty((count, *t.shape), t.dtype) for t in session.graph.outputs]
            session.execute_batch(list(map(np.ascontiguousarray, stored)), results, workers)
            yield results
            return
        each = []
        for number in range(count):
            if resets and not (is_sequence and number):
                self.interpreter.reset_all_variables()
            each.append(self.interpreter.run(*(array[number, ...] for array in stored)))
        if all(len({array.shape for array in column}) == 1 for column in zip(*each, strict=True)):
            yield [np.stack(column) for column in zip(*each, strict=True)]
        else:
            yield from ([array[np.newaxis] for array in outputs] for outputs in each)

    def real(self, stored: Sequence[Array]) -> list[Array]:
        ports = self.entry.outputs
        return [real_values(array, port.info) for array, port in zip(stored, ports, strict=True)]

    def _resize(self, arrays: Sequence[Array]) -> None:
        inputs = zip(self.interpreter.get_input_details(), arrays, strict=True)
        resized = [(d["index"], a.shape[1:]) for d, a in inputs if tuple(d["shape"]) != a.shape[1:]]
        for index, shape in resized:
            self.interpreter.resize_tensor_input(index, shape)
        if resized:
            self.interpreter.allocate_tensors()


def _load(
    entry: Entry,
    inferences: int,
    engine: EngineName,
    match: Match,
    progress: Callable[[int, int], None] | None,
) -> Interpreter:
    operators = [(graph, op) for graph in entry.model.subgraphs for op in graph.operators]
    elements = sum(math.prod(g.tensors[n].shape) for g, op in operators for n in op.outputs)
    in_numpy = inferences * (len(operators) * NUMPY_PER_OPERATOR + elements * NUMPY_PER_ELEMENT)
    if engine == "auto" and in_numpy < LOADING_COMPILED_CODE:
        engine = "numpy"
    may_compile = engine != "auto" or in_numpy >= len(operators) * COMPILING_PER_OPERATOR
    interpreter = Interpreter(
        model_content=entry.content, engine=engine, match=match, progress=progress
    )
    if interpreter._loaded.open(0, compiles_anew=may_compile):
        return interpreter
    return _load(entry, inferences, "numpy", match, None)

"""The float model that a quantised one was made from."""

from collections import Counter
from difflib import SequenceMatcher
from typing import Any

from microinterp.compare.surgery import varying_tensors
from microinterp.files.feeds import Feed, invoke
from microinterp.files.ports import real_values, stored_values
from microinterp.schema import Array, InputError, Shape, Subgraph


class FloatTwin:
    """Gives the real values that the quantised model's tensors should have."""

    def __init__(self, title: str, interpreter: Any, twin: Subgraph, graph: Subgraph) -> None:
        self.title, self.interpreter, self.twin, self.graph = title, interpreter, twin, graph
        self.pairs = _pair_tensors(graph, twin)
        self.sources = _pair_inputs(graph, twin)

    def values(self, feed: Feed) -> dict[int, Array]:
        arrays = []
        for position, index in zip(self.sources, self.twin.inputs, strict=True):
            real = real_values(
                feed.arrays[position], self.graph.tensors[self.graph.inputs[position]]
            )
            arrays.append(stored_values(real, self.twin.tensors[index]))
        invoke(self.interpreter, arrays, reset=feed.starts)
        return {
            ours: real_values(self.interpreter.get_tensor(theirs), self.twin.tensors[theirs])
            for ours, theirs in self.pairs.items()
        }


def _pair_inputs(graph: Subgraph, twin: Subgraph) -> list[int]:
    """For each input of the twin, the position of ours. Converters may reorder them."""
    ours, theirs = ([g.tensors[index] for index in g.inputs] for g in (graph, twin))
    positions = {tensor.name: position for position, tensor in enumerate(ours)}
    order = [positions.get(tensor.name, position) for position, tensor in enumerate(theirs)]
    if sorted(order) != list(range(len(ours))) or any(
        ours[position].shape != tensor.shape for position, tensor in zip(order, theirs, strict=True)
    ):
        shapes = [[list(tensor.shape) for tensor in side] for side in (ours, theirs)]
        raise InputError("the models take different inputs: {} and {}".format(*shapes))
    return order


def _pair_tensors(graph: Subgraph, twin: Subgraph) -> dict[int, int]:
    """By name and shape; failing that by place in the run of operators, or among the outputs."""
    ours, theirs = _results(graph), _results(twin)
    pairs = {
        mine: other
        for mine, other in zip(graph.outputs, twin.outputs, strict=False)
        if graph.tensors[mine].shape == twin.tensors[other].shape
    }
    runs = [
        [(n, kind) for n, kind in side.items() if "QUANTIZE" not in kind[0]]
        for side in (ours, theirs)
    ]
    matcher = SequenceMatcher(None, *([kind for _, kind in run] for run in runs))
    for first, second, length in matcher.get_matching_blocks():
        pairs |= {runs[0][first + n][0]: runs[1][second + n][0] for n in range(length)}
    keys = {index: (twin.tensors[index].name, shape) for index, (_, shape) in theirs.items()}
    counts = Counter(keys.values())
    named = {key: index for index, key in keys.items() if counts[key] == 1}
    for index, (_, shape) in ours.items():
        if (key := (graph.tensors[index].name, shape)) in named:
            pairs[index] = named[key]
    return pairs


def _results(graph: Subgraph) -> dict[int, tuple[str, Shape]]:
    varying = varying_tensors(graph)
    return {
        index: (operator.name, graph.tensors[index].shape)
        for operator in graph.operators
        for index in operator.outputs
        if index in varying
    }

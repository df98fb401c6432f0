"""Runs a model whole, and with its layers cut apart, and measures both against other values."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from microinterp import Interpreter
from microinterp.compare.report import Layer
from microinterp.compare.surgery import cut_apart, varying_tensors
from microinterp.files.feeds import Feed, invoke
from microinterp.files.ports import affine, real_values, stored_values
from microinterp.schema import Array, Model, write_model


class Evidence(NamedTuple):
    """The first inference in which a layer differed on equal inputs."""

    values: dict[int, Array]
    """The operator's computed operands, and our results from them."""

    expected: Array


def layers_of(model: Model) -> list[Layer]:
    """The results worth comparing: those that vary, and the model's outputs."""
    graph = model.subgraphs[0]
    wanted = varying_tensors(graph) | set(graph.outputs)
    return [
        Layer(number, operator.name, index, tensor.name, tensor.dtype.name)
        for number, operator in enumerate(graph.operators)
        for index in operator.outputs
        if index in wanted and (tensor := graph.tensors[index])
    ]


class LayerMeter:
    """Fills in the differences of some layers, one inference at a time.

    With `in_real_values`, the other side's tensors are floats, whatever the type of ours.
    """

    def __init__(
        self,
        content: bytes,
        model: Model,
        layers: list[Layer],
        load: Callable[[bytes], Interpreter],
        tolerance: float,
        in_real_values: bool,
    ) -> None:
        self.model, self.graph, self.layers = model, model.subgraphs[0], layers
        self.load, self.tolerance, self.in_real_values = load, tolerance, in_real_values
        self.varying = varying_tensors(self.graph)
        self.evidence: dict[int, Evidence] = {}
        """By tensor."""
        self._whole = load(content)
        self._apart: Interpreter | None = None
        self._cuts = [layer.tensor for layer in layers if layer.tensor in self.varying]

    def run_whole(self, feed: Feed) -> dict[int, Array]:
        invoke(self._whole, feed.arrays, reset=feed.starts)
        return {layer.tensor: self._whole.get_tensor(layer.tensor) for layer in self.layers}

    def measure(self, feed: Feed, ours: Mapping[int, Array], theirs: Mapping[int, Array]) -> None:
        given = {
            index: self._as_ours(index, ours[index], theirs.get(index)) for index in self._cuts
        }
        if self._apart is None:
            shapes = {index: array.shape for index, array in given.items()}
            self._apart = self.load(write_model(cut_apart(self.model, shapes)))
        invoke(self._apart, [*feed.arrays, *given.values()], reset=feed.starts)
        for layer in self.layers:
            if (index := layer.tensor) not in theirs:
                continue
            info, alone = self.graph.tensors[index], self._apart.get_tensor(index)
            whole, (_, zero_point) = ours[index], affine(info) or (1, 0)
            if self.in_real_values:
                whole, alone, zero_point = real_values(whole, info), real_values(alone, info), 0
            layer.accumulated.add(whole, theirs[index], self.tolerance, zero_point)
            differs = layer.isolated.add(alone, theirs[index], self.tolerance, zero_point)
            if differs and index not in self.evidence and not self.in_real_values:
                self.evidence[index] = Evidence(self._operands(layer, given), theirs[index])

    def _as_ours(self, index: int, ours: Array, theirs: Array | None) -> Array:
        """The other side's tensor in our type and shape; our own where it has none that fits."""
        if theirs is None or theirs.size != ours.size:
            return ours
        stored = stored_values(theirs, self.graph.tensors[index]) if self.in_real_values else theirs
        return stored.reshape(ours.shape)

    def _operands(self, layer: Layer, given: Mapping[int, Array]) -> dict[int, Array]:
        assert self._apart is not None
        operator = self.graph.operators[layer.operator]
        values = {index: given[index] for index in operator.inputs if index in given}
        for index in {*operator.inputs, *operator.outputs} - {-1, *values}:
            info = self.graph.tensors[index]
            if info.data is None and not info.is_variable and not info.stored_type:
                values[index] = self._apart.get_tensor(index)
        return values

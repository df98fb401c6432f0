"""Holds our tensors to those of a runtime or device that ran the same model."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from microinterp.compare.departures import known_departure
from microinterp.compare.dumps import Dump
from microinterp.compare.layers import Isolator, Loader, layers_of
from microinterp.compare.peers import Peer
from microinterp.compare.report import Comparison, Difference, Layer
from microinterp.compare.surgery import single_operator, varying_tensors, with_arrays
from microinterp.files.feeds import Feed
from microinterp.files.ports import affine
from microinterp.interpreter import Interpreter
from microinterp.kernels.kernel import Match
from microinterp.schema import ABSENT, Array, Error, Model

RUNTIMES: dict[Match, str] = {"litert": "LiteRT", "micro": "TFLite Micro"}


class Case(NamedTuple):
    """One operator as a model, with inputs on which one of its outputs differs."""

    content: bytes
    inputs: list[Array]
    position: int
    ours: Array
    theirs: Array

    def agrees(self, match: Match) -> bool:
        try:
            model = Interpreter(model_content=self.content, engine="numpy", match=match)
            result = model.run(*self.inputs)[self.position]
        except Error:
            return False
        return not Difference().add(result, self.theirs, tolerance=0)


class Parity:
    def __init__(
        self, model: Model, other: Peer | Dump, load: Loader, tolerance: float, match: Match
    ) -> None:
        self.model, self.graph, self.other = model, model.subgraphs[0], other
        self.tolerance, self.match = tolerance, match
        theirs = set(other.tensors)
        self.layers = [layer for layer in layers_of(self.graph) if layer.tensor in theirs]
        self._varying = varying_tensors(self.graph)
        self._isolator = Isolator(model, load)
        self._culprit: tuple[int, Case] | None = None

    def measure(self, feed: Feed, ours: Mapping[int, Array]) -> None:
        theirs = self.other.values(feed)
        given = {
            layer.tensor: _in_our_shape(theirs.get(layer.tensor), ours[layer.tensor])
            for layer in self.layers
            if layer.tensor in self._varying
        }
        alone = self._isolator.run(feed, given)
        for position, layer in enumerate(self.layers):
            if (index := layer.tensor) not in theirs:
                continue
            _, zero_point = affine(self.graph.tensors[index]) or (1, 0)
            has_differed = layer.isolated.differing
            layer.accumulated.add(ours[index], theirs[index], self.tolerance, zero_point)
            layer.isolated.add(alone(index), theirs[index], self.tolerance, zero_point)
            if layer.isolated.differing and not has_differed:
                case = self._case(layer, given, alone, theirs[index])
                layer.known = self._explain(layer, case)
                if self._culprit is None or position < self._culprit[0]:
                    self._culprit = position, case

    def conclude(self, inferences: int, notes: list[str]) -> Comparison:
        title, count = self.other.title, len(self.layers)
        heirs = sum(layer.verdict == "inherits" for layer in self.layers)
        if self._culprit is None:
            drift = f" on equal inputs; rounding adds up in {heirs} of them" if heirs else ""
            summary = f"All {count} layers agree with {title}{drift}."
            return Comparison(title, inferences, True, summary, None, notes, self.layers)
        position, case = self._culprit
        first = self.layers[position]
        culprits = sum(layer.isolated.differing > 0 for layer in self.layers)
        summary = (
            f"First difference from {title}: {first}. On equal inputs {first.isolated}. "
            f"Of {count} layers, {culprits} differ on their own and {heirs} only inherit."
        )
        saved = with_arrays(
            case.content, input=case.inputs, microinterp=[case.ours], other=[case.theirs]
        )
        return Comparison(title, inferences, False, summary, first, notes, self.layers, saved)

    def _case(
        self, layer: Layer, given: Mapping[int, Array], alone: Callable[[int], Array], theirs: Array
    ) -> Case:
        operator = self.graph.operators[layer.operator]
        values = {index: given[index] for index in operator.inputs if index in given}
        for index in {*operator.inputs, *operator.outputs} - {ABSENT, *values}:
            info = self.graph.tensors[index]
            if info.data is None and not info.is_variable and not info.stored_type:
                values[index] = alone(index)
        content, inputs = single_operator(self.model, layer.operator, values, self._varying)
        return Case(
            content, inputs, operator.outputs.index(layer.tensor), alone(layer.tensor), theirs
        )

    def _explain(self, layer: Layer, case: Case) -> str | None:
        """Why a layer differs, if following the other runtime ends it or the cause is known."""
        other: Match = "micro" if self.match == "litert" else "litert"
        if case.agrees(other) and not case.agrees(self.match):
            return f"this is {RUNTIMES[other]}'s rounding; --match {other} gives the same values"
        if isinstance(self.other, Dump):
            return None
        operator, steps = self.graph.operators[layer.operator], layer.isolated.largest
        return known_departure(self.other.name, self.graph, operator, case.inputs, steps)


def _in_our_shape(theirs: Array | None, ours: Array) -> Array:
    """Our own values stand in where the other side has none that fit."""
    return ours if theirs is None or theirs.size != ours.size else theirs.reshape(ours.shape)

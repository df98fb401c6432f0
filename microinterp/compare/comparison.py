"""A whole comparison: who is run on what, and what the differences mean."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np

from microinterp import Interpreter
from microinterp.compare.departures import known_departure
from microinterp.compare.dumps import Dump, write_dump
from microinterp.compare.layers import Evidence, LayerMeter, layers_of
from microinterp.compare.peers import TITLES, Peer
from microinterp.compare.report import Comparison, Difference, Layer
from microinterp.compare.surgery import attached_inputs, single_operator, with_arrays
from microinterp.compare.twins import FloatTwin
from microinterp.files.feeds import Feed, Feeds, StrPath, content_of, random_feeds
from microinterp.files.ports import ports_of
from microinterp.files.reading import Reading
from microinterp.schema import Array, Error, InputError, Model, read_model

Inputs: TypeAlias = Sequence[StrPath] | Sequence[Array | Sequence[Array]]

PEER_OF_MATCH = {"litert": "LiteRT", "micro": "TFLite Micro"}


class Reference(Protocol):
    """The other side."""

    title: str

    def values(self, feed: Feed) -> Mapping[int, Array]: ...


def compare(
    model: StrPath | bytes,
    inputs: Inputs = (),
    *,
    against: StrPath = "litert",
    samples: int = 3,
    seed: int = 0,
    tolerance: float = 1e-4,
    min_snr: float = 20,
    reading: Reading | None = None,
    dump: StrPath | None = None,
    progress: Callable[[int, int], None] | None = None,
    engine: str = "numpy",
    match: str = "litert",
    **options: Any,
) -> Comparison:
    """Compare every layer with a peer's, a folder of dumped tensors, or a float model's.

    `inputs` are files, or an array (a list, for several inputs) for each inference; without any,
    `samples` random ones are drawn. Floats agree within `tolerance` of their tensor's largest
    magnitude. Against a float model, outputs agree if they keep `min_snr` decibels. `dump` is a
    folder for our own tensors. Other options go to the Interpreter.
    """
    content = content_of(model)
    records = read_model(content)
    load = partial(_load, engine=engine, match=match, **options)
    layers = layers_of(records)
    with ExitStack() as stack:
        reference, layers = _reference(stack, against, content, records, layers, load)
        is_twin = isinstance(reference, FloatTwin)
        meter = LayerMeter(content, records, layers, load, tolerance, is_twin)
        feeds, count, notes = _feeds(content, records, inputs, reference, reading, samples, seed)
        inferences = started = 0
        for inferences, feed in enumerate(feeds, 1):
            if progress:
                started += feed.starts or not isinstance(feeds, Feeds)
                progress(started - 1, count)
            ours = meter.run_whole(feed)
            if dump:
                fed = dict(zip(meter.graph.inputs, feed.arrays, strict=True))
                write_dump(Path(dump, str(inferences - 1)), fed | ours)
            meter.measure(feed, ours, reference.values(feed))
    if not inferences or not any(layer.accumulated.values for layer in layers):
        raise InputError(f"no layer's values could be compared with {reference.title}")
    remarks = [*notes, *(reference.notes if isinstance(reference, Dump) else [])]
    if skipped := len(layers_of(records)) - len(layers):
        remarks.append(f"{skipped} layers have no counterpart; the next one answers for them")
    if is_twin:
        agrees, culprit, summary = _judge_noise(layers, meter.graph.outputs, min_snr)
        return Comparison(
            reference.title, inferences, agrees, summary, culprit, True, remarks, layers
        )
    culprits = [layer for layer in layers if layer.isolated.differing]
    for layer in culprits:
        layer.known = _explain(meter, layer, str(against), match)
    culprit = next(iter(culprits), None)
    return Comparison(
        reference.title,
        inferences,
        not culprits,
        _summary(layers, culprits, reference.title),
        culprit,
        False,
        remarks,
        layers,
        culprit and _reproducer(meter, culprit),
    )


def _load(content: bytes, **options: Any) -> Interpreter:
    interpreter = Interpreter(
        model_content=content, experimental_preserve_all_tensors=True, **options
    )
    interpreter.allocate_tensors()
    return interpreter


def _reference(
    stack: ExitStack,
    against: StrPath,
    content: bytes,
    model: Model,
    layers: list[Layer],
    load: Callable[[bytes], Interpreter],
) -> tuple[Reference, list[Layer]]:
    """The other side, and the layers that it has."""
    if isinstance(against, str) and against in TITLES:
        peer = Peer(against, content, [layer.tensor for layer in layers])
        return stack.enter_context(peer), layers
    path, graph = Path(against), model.subgraphs[0]
    if path.is_dir():
        dump = Dump(path, graph)
        tensors = dump.tensors
        return dump, [layer for layer in layers if layer.tensor in tensors]
    if not path.exists():
        raise InputError(f"{path} is not {', '.join(TITLES)}, a folder or a float model")
    other = path.read_bytes()
    twin = FloatTwin(path.name, load(other), read_model(other).subgraphs[0], graph)
    return twin, [layer for layer in layers if layer.tensor in twin.pairs]


def _feeds(
    content: bytes,
    model: Model,
    inputs: Inputs,
    reference: Reference,
    reading: Reading | None,
    samples: int,
    seed: int,
) -> tuple[Iterable[Feed], int, Iterable[str]]:
    """The inferences, their count or that of their files, and notes that fill as those are read."""
    graph = model.subgraphs[0]
    paths = [item for item in inputs if isinstance(item, str | Path)]
    if paths:
        files = Feeds(paths, ports_of(model)[0], reading)
        return files, len(files.groups), files.notes
    if len(inputs):
        lists = [[item] if isinstance(item, np.ndarray) else item for item in inputs]
        feeds = [Feed(str(n), list(map(np.asarray, item)), n == 0) for n, item in enumerate(lists)]
        return feeds, len(feeds), []
    if isinstance(reference, Dump):
        return reference.feeds(), len(reference), []
    if attached := attached_inputs(content, len(graph.inputs)):
        return [Feed("attached", attached)], 1, ["the inputs are those attached to the model"]
    feeds = random_feeds([graph.tensors[index] for index in graph.inputs], samples, seed)
    return feeds, samples, [f"the inputs are random, from seed {seed}"]


def _explain(meter: LayerMeter, layer: Layer, against: str, match: str) -> str | None:
    """Why a layer differs, if that is known, or if following the other runtime ends it."""
    evidence = meter.evidence[layer.tensor]
    content, inputs = single_operator(meter.model, layer.operator, evidence.values, meter.varying)
    operator = meter.graph.operators[layer.operator]
    if against in TITLES and (
        known := known_departure(against, meter.graph, operator, inputs, layer.isolated.largest)
    ):
        return known
    other = "micro" if match == "litert" else "litert"
    position = operator.outputs.index(layer.tensor)
    if _agrees(content, inputs, position, evidence, other) and not _agrees(
        content, inputs, position, evidence, match
    ):
        return f"this is {PEER_OF_MATCH[other]}'s rounding; --match {other} gives the same values"
    return None


def _agrees(content: bytes, inputs: list[Array], output: int, seen: Evidence, match: str) -> bool:
    try:
        results = Interpreter(model_content=content, engine="numpy", match=match).run(*inputs)
    except Error:
        return False
    return not Difference().add(results[output], seen.expected, tolerance=0)


def _reproducer(meter: LayerMeter, layer: Layer) -> bytes:
    values, expected = meter.evidence[layer.tensor]
    content, inputs = single_operator(meter.model, layer.operator, values, meter.varying)
    return with_arrays(content, input=inputs, microinterp=[values[layer.tensor]], other=[expected])


def _summary(layers: list[Layer], culprits: list[Layer], title: str) -> str:
    drifting = sum(layer.verdict == "inherits" for layer in layers)
    if not culprits:
        drift = f" on equal inputs; rounding adds up in {drifting} of them" if drifting else ""
        return f"All {len(layers)} layers agree with {title}{drift}."
    first = culprits[0]
    return (
        f"First difference from {title}: {first}. On equal inputs {first.isolated.differing:,} of "
        f"{first.isolated.values:,} values differ, by up to {first.isolated.largest:.3g}. "
        f"Of {len(layers)} layers, {len(culprits)} differ on their own and {drifting} only inherit."
    )


def _judge_noise(
    layers: list[Layer], outputs: Sequence[int], min_snr: float
) -> tuple[bool, Layer, str]:
    last = [layer for layer in layers if layer.tensor in outputs] or layers[-1:]
    kept = min(layer.accumulated.snr_db for layer in last)
    noisiest = min(layers, key=lambda layer: layer.isolated.snr_db)
    summary = (
        f"The outputs keep {kept:.1f} dB of signal to noise, where {min_snr:g} dB is asked for. "
        f"The noisiest layer on its own is {noisiest}, "
        f"at {noisiest.isolated.snr_db:.1f} dB."
    )
    return kept >= min_snr, noisiest, summary

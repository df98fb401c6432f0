"""How long an inference takes, beside LiteRT."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from microinterp.compare.child import load_compiled, load_litert
from microinterp.compare.peers import COMPILED, MODES, Peer, PeerError, is_installed
from microinterp.files.entry import Entry
from microinterp.files.feeds import Feed, StrPath, random_feeds
from microinterp.graph import build_graph
from microinterp.graph.input_shapes import Shapes, require_sizes
from microinterp.interpreter import EngineName, Interpreter
from microinterp.kernels.kernel import Match
from microinterp.litert.compiled_model import CompiledModel
from microinterp.measure.layers import LayerTime, time_layers
from microinterp.measure.macs import iterations_of
from microinterp.measure.timing import (
    Timing,
    buffered_inference,
    duration,
    inference,
    time_together,
)
from microinterp.pages import Sheet, brief, notebook
from microinterp.passes.update_in_place import update_in_place
from microinterp.schema.errors import takes_memory

Call: TypeAlias = Callable[[], object]

FAST_PEERS = ("litert-fast", "litert-plain", COMPILED)


class Benchmark(NamedTuple):
    engine: str
    threads: int
    timing: Timing
    peers: dict[str, Timing]
    speedup: float | None
    """Over the fastest peer, by medians."""

    layers: list[LayerTime]
    notes: list[str]

    @property
    def summary(self) -> str:
        ratio = f", {self.speedup:.2f} times LiteRT's speed" if self.speedup else ""
        threads = f"{self.threads} thread{'s' * (self.threads > 1)}"
        return f"{duration(self.timing.median)} on {threads} with {self.engine}{ratio}"

    def __repr__(self) -> str:
        return f"<Benchmark: {self.summary}>"

    def _repr_html_(self) -> str:
        layers = [self.layer_sheet()] if self.layers else []
        return notebook([self.summary, *self.notes], [self.timing_sheet(), *layers])

    def layer_sheet(self) -> Sheet:
        total = sum(layer.seconds for layer in self.layers) or 1
        return Sheet(
            "Layers",
            ["Operator", "Output", ">Time", ">Share", ">MACs", ">GMAC/s", ">Bytes"],
            [
                [
                    brief(layer.operator),
                    "x".join(map(str, layer.shape)),
                    duration(layer.seconds),
                    f"{layer.seconds / total:.1%}",
                    f"{layer.macs:,}" if layer.macs else "",
                    f"{layer.macs / layer.seconds / 1e9:.1f}" if layer.has_rate else "",
                    f"{layer.bytes:,}",
                ]
                for layer in self.layers
            ],
        )

    def timing_sheet(self) -> Sheet:
        rows = [
            [
                name,
                duration(t.median),
                f"{duration(t.lower)} to {duration(t.upper)}",
                duration(t.best),
            ]
            for name, t in {"microinterp": self.timing, **self.peers}.items()
        ]
        return Sheet("One inference", ["Runtime", ">Median", ">Middle half", ">Best"], rows)


@takes_memory("timing the model")
def bench(
    model: StrPath | bytes,
    *,
    signature: str | None = None,
    shapes: Shapes = None,
    layers: bool = False,
    threads: int = 1,
    seconds: float = 1,
    engine: EngineName = "auto",
    match: Match = "litert",
    peers: Iterable[str] = FAST_PEERS,
    progress: Callable[[int, int], None] | None = None,
) -> Benchmark:
    """Time setting random inputs, invoking and getting the outputs, in turns with LiteRT."""
    entry = Entry.open(model, signature, shapes)
    require_sizes(entry.inputs)
    [feed] = random_feeds([port.info for port in entry.inputs])
    interpreter = Interpreter(
        model_content=entry.content,
        num_threads=threads,
        engine=engine,
        match=match,
        progress=progress,
    )
    kept = _kept_in_buffers(entry, match)
    if kept:
        ours: Call = buffered_inference(CompiledModel(interpreter), entry.model, feed.arrays, kept)
    else:
        interpreter.allocate_tensors()
        ours = inference(interpreter, feed.arrays)
    ours()
    calls, notes = _peer_calls(peers, entry, feed, threads, kept)
    if kept:
        notes.append(
            "Under CompiledModel, the inputs that the model updates stay in their buffers."
        )
    timing, *others = time_together([ours, *calls.values()], seconds, progress, threads)
    speedup = min(other.median for other in others) / timing.median if others else None
    session = interpreter._loaded.session(0)
    profile = []
    if layers:
        iterations = dict(iterations_of(build_graph(entry.model, match=match).loops))
        profile = time_layers(session.loops, session.engine(), seconds, iterations)
    theirs = dict(zip(calls, others, strict=True))
    if MODES[COMPILED] in calls:
        with _quietly():
            calls.clear()
    return Benchmark(interpreter.engine, threads, timing, theirs, speedup, profile, notes)


@contextmanager
def _quietly() -> Iterator[None]:
    """LiteRT logs a dozen lines about accelerators as it makes and frees a CompiledModel."""
    with open(os.devnull, "wb") as nowhere, open(os.dup(2), "wb") as errors:
        try:
            os.dup2(nowhere.fileno(), 2)
            yield
        finally:
            os.dup2(errors.fileno(), 2)


def _kept_in_buffers(entry: Entry, match: Match) -> dict[int, int]:
    """The index of each output that updates an input, such as a key-value cache, and that one's."""
    given = {(port.dtype, len(port.shape)) for port in entry.inputs}
    if given.isdisjoint((port.dtype, len(port.shape)) for port in entry.outputs):
        return {}  # It spares building a graph.
    graph = build_graph(entry.model, match=match)
    indices = {tensor: index for index, tensor in enumerate(graph.tensors)}
    heirs = update_in_place(graph)[1].items()
    return {indices[heir]: indices[tensor] for tensor, heir in heirs}


def _peer_calls(
    peers: Iterable[str], entry: Entry, feed: Feed, threads: int, kept: Mapping[int, int]
) -> tuple[dict[str, Call], list[str]]:
    """An inference in each mode of LiteRT that runs the model, and why the others are left out."""
    if entry.model.is_circle:
        return {}, ["No peer is timed, since LiteRT does not read .circle"]
    if not is_installed("litert"):
        return {}, ["To time LiteRT too, run: pip install ai-edge-litert"]
    calls, notes, content = dict[str, Call](), [], entry.content
    for name in peers:
        try:
            # A crash here would take this process with it, so a child goes first.
            with Peer(name, content, entry.graph.outputs) as trial:
                trial.values(feed)
                # A damaged heap may show only when a new stream frees the first interpreter.
                trial.values(feed)
        except PeerError as error:
            notes.append(str(error).splitlines()[0])
            continue
        if name == COMPILED:
            with _quietly():
                model = load_compiled(content, threads)
                calls[MODES[name]] = buffered_inference(model, entry.model, feed.arrays, kept)
        else:
            calls[MODES[name]] = inference(load_litert(name, content, threads), feed.arrays)
    return calls, notes

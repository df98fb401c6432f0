"""The one way from a graph to the loops that will run and the plan of their memory."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar, overload

from microinterp.graph import Graph
from microinterp.kernels.codegen import Target
from microinterp.kernels.loops.loop import Loop, touched
from microinterp.memory import Lifetimes, Tensor
from microinterp.passes.aliasing import elide_copies
from microinterp.passes.bodies import rewrite_bodies
from microinterp.passes.chain_bands import chain_bands, join_quantization
from microinterp.passes.chain_rows import chain_rows
from microinterp.passes.constant_channels import drop_constant_channels
from microinterp.passes.dataflow import Dataflow
from microinterp.passes.dead import remove_dead
from microinterp.passes.dead_channels import tame_dead_channels
from microinterp.passes.fuse_attention import fuse_attention
from microinterp.passes.fuse_maps import fuse_maps
from microinterp.passes.fuse_products import absorb_maps, absorb_padding
from microinterp.passes.hoist import hoist
from microinterp.passes.pack_attention import pack_attention
from microinterp.passes.repeated_channels import hoist_repeated_channels
from microinterp.passes.save_ram import save_ram
from microinterp.passes.share_quantization import quantize_by_pixels, share_quantization
from microinterp.passes.transposes import cancel_transposes, turn_long_rows
from microinterp.passes.unsigned import store_unsigned
from microinterp.planning.device import DevicePlan, plan_arena
from microinterp.planning.steps import plan_lifetimes

Plan = TypeVar("Plan")


class Hosted(NamedTuple):
    """Options for the interpreter, whose memory manager places the planned lifetimes."""

    optimizes: bool = True
    kept: Collection[Tensor] = ()
    """What must keep its values after a run, besides the inputs, outputs and variables."""
    has_own_code: bool = False
    """Whether the loops will be compiled for these very shapes."""


class Standalone(NamedTuple):
    """Options for export, where tensors, scratch and state share one arena and inputs may die."""

    optimizes: bool = True
    ram: int | None = None
    """The bytes of arena to come within, at whatever cost in time."""


class Lowered(NamedTuple, Generic[Plan]):
    loops: list[Loop]
    plan: Plan


@overload
def lower(graph: Graph, target: Target | None, options: Hosted) -> Lowered[Lifetimes]: ...
@overload
def lower(graph: Graph, target: Target, options: Standalone) -> Lowered[DevicePlan]: ...
def lower(graph: Graph, target: Target | None, options: Hosted | Standalone) -> Lowered[Any]:
    """Rewrite a graph's loops and plan them. It loads no compiler; NumPy has no `target`."""
    loops = graph.loops
    kept = [*graph.outputs, *options.kept] if isinstance(options, Hosted) else graph.outputs
    if options.optimizes:
        through_python = touched(loop for loop in loops if not loop.compiles)
        needed = {*graph.inputs, *kept, *through_python}
        if not (target and target.is_ram_scarce):
            loops = hoist(loops, needed)
        fuses = isinstance(options, Standalone) or options.has_own_code
        loops = optimize(loops, needed, target, fuses)
        if target and isinstance(options, Standalone):
            loops = save_ram(join_quantization(loops, needed), needed, target)
        elif target and target.quad_type == "uint8":
            loops = store_unsigned(loops, needed)
        if isinstance(options, Hosted) and options.has_own_code:
            loops = chain_rows(pack_attention(loops, needed, target) if target else loops, needed)
            if target and not target.is_ram_scarce:
                loops = chain_bands(join_quantization(loops, needed), needed, target)
    if target and isinstance(options, Standalone):
        if not options.optimizes:
            return Lowered(loops, plan_arena(loops, graph, target))
        # Only a device needs this, and the interpreter's start must be quick.
        from microinterp.planning.rows.fusion import fuse_rows

        return Lowered(*fuse_rows(loops, graph, target, options.ram))
    return Lowered(loops, plan_lifetimes(loops, graph.inputs, kept))


def optimize(
    loops: Sequence[Loop],
    kept: Collection[Tensor],
    target: Target | None = None,
    fuses: bool = False,
) -> list[Loop]:
    """The passes for every engine and body. Only `kept` and variables are sure to keep values.

    With `fuses`, some become loops that pay only as code for their own shapes.
    """
    flow = Dataflow(
        rewrite_bodies(loops, kept, partial(optimize, target=target, fuses=fuses)), kept
    )
    if fuses and target:
        quantize_by_pixels(flow)
    absorb_padding(flow)
    remove_dead(flow)
    if fuses:
        fuse_attention(flow)
    flow = elide_copies(flow)
    remove_dead(flow)
    if fuses:
        flow = cancel_transposes(flow)
        if target and not target.is_ram_scarce:
            turn_long_rows(flow, target)
    share_quantization(flow)
    drop_constant_channels(flow)
    tame_dead_channels(flow)
    hoist_repeated_channels(flow)
    fuse_maps(flow)
    # A choice that turned on a tensor's size would need other pieces of code at other shapes.
    absorb_maps(flow, target if fuses else None)
    return flow.result()

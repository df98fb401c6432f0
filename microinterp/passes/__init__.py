"""Rewrites of a graph's loops that make it quicker or smaller and leave its results as they are."""

from collections.abc import Collection, Sequence
from functools import partial

from microinterp.kernels.codegen import Target
from microinterp.kernels.loops.loop import Loop
from microinterp.memory import Tensor
from microinterp.passes.aliasing import elide_copies
from microinterp.passes.bodies import rewrite_bodies
from microinterp.passes.constant_channels import drop_constant_channels
from microinterp.passes.dataflow import Dataflow
from microinterp.passes.dead import remove_dead
from microinterp.passes.fuse_attention import fuse_attention
from microinterp.passes.fuse_maps import fuse_maps
from microinterp.passes.fuse_products import absorb_maps, absorb_padding
from microinterp.passes.repeated_channels import hoist_repeated_channels
from microinterp.passes.share_quantization import share_quantization


def optimize(
    loops: Sequence[Loop],
    kept: Collection[Tensor],
    target: Target | None = None,
    fuses: bool = False,
) -> list[Loop]:
    """Equivalent loops. Of the tensors, only `kept` and variables are sure to hold their values.

    With `fuses`, some become loops that pay only as code for their own shapes.
    """
    flow = Dataflow(
        rewrite_bodies(loops, kept, partial(optimize, target=target, fuses=fuses)), kept
    )
    absorb_padding(flow)
    remove_dead(flow)
    if fuses:
        fuse_attention(flow)
    flow = elide_copies(flow)
    remove_dead(flow)
    share_quantization(flow)
    drop_constant_channels(flow)
    hoist_repeated_channels(flow, target)
    fuse_maps(flow)
    # A choice that turned on a tensor's size would need other pieces of code at other shapes.
    absorb_maps(flow, target if fuses else None)
    return flow.result()

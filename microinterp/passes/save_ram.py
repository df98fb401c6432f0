"""Rewrites for a device, which give up a little speed to do without a large temporary."""

from collections.abc import Collection, Sequence
from itertools import chain, pairwise

from microinterp.kernels.codegen import Target
from microinterp.kernels.loops.conv.convolution import Convolution, matrix_product
from microinterp.kernels.loops.conv.depthwise import Depthwise
from microinterp.kernels.loops.for_each import ForEach
from microinterp.kernels.loops.loop import Loop, walk
from microinterp.kernels.loops.movement.copy import Copy
from microinterp.kernels.loops.view import View, collapse, dense_strides
from microinterp.memory import Tensor
from microinterp.passes.dataflow import Dataflow

MOST_REPEATS = 32
"""The largest depth multiplier that is worth a loop for each of its values."""


def save_ram(loops: Sequence[Loop], kept: Collection[Tensor], target: Target) -> list[Loop]:
    """The loops, with pairs merged where one feeds only the next."""
    flow = Dataflow(loops, kept)
    merged = [[loop] for loop in loops]
    for position, (first, second) in enumerate(pairwise(loops)):
        both = None
        if type(first) is Convolution and isinstance(second, ForEach):
            both = _feeds(flow, first, second) and _multiplied_each_step(first, second)
        elif isinstance(first, Copy) and isinstance(second, Depthwise) and target.is_ram_scarce:
            both = _feeds(flow, first, second) and _without_repeating(first, second)
        if both:
            merged[position], merged[position + 1] = [], both
    return list(chain.from_iterable(merged))


def _feeds(flow: Dataflow, first: Loop, second: Loop) -> bool:
    """Whether one loop's output is a whole tensor, which only the other's first input reads."""
    (given,), taken = first.outputs, second.inputs[0]
    tensor = given.tensor
    is_private = (
        not flow.escapes(tensor) and len(flow.reads(tensor)) == len(flow.writes(tensor)) == 1
    )
    return is_private and tensor is taken.tensor and given.is_whole and given.size == taken.size


def _multiplied_each_step(product: Convolution, steps: ForEach) -> list[Loop] | None:
    """A recurrent layer that multiplies its input as it goes, and keeps one step's sums."""
    x, (sequence, result), (slot, results) = product.x, steps.inputs, steps.outputs
    depth, width = x.shape[3], product.y.shape[3]
    is_matrix = product.is_pointwise and not product.epilogue
    written = {view.tensor for loop in walk([steps]) for view in loop.outputs}
    if not (is_matrix and product.has_fixed_weights and x.is_dense) or x.tensor in written:
        return None
    if sequence.shape[2:] != (width,) or depth * x.dtype.itemsize >= width * slot.dtype.itemsize:
        return None
    strides = (*(stride // width * depth for stride in sequence.strides[:2]), 1)
    offset = x.offset + sequence.offset // width * depth
    rows = x._replace(shape=(*sequence.shape[:2], depth), strides=strides, offset=offset)
    row, weights = Tensor(x.dtype, rows.shape[1:]), product.weights.reshape(width, depth)
    zero_points = product.x_zero, product.weight_zero
    first = matrix_product(View.of(row), weights, slot, product.stage, zero_points)
    merged = ForEach(rows, row, [first, *steps.bodies[0]], result, results)
    first.origin = merged.origin = steps.origin
    return [merged]


def _without_repeating(copy: Copy, layer: Depthwise) -> list[Loop] | None:
    """A depth multiplier as several passes over the input, in place of one over a repeated copy."""
    (source,) = collapse(copy.source)
    if source.strides != (1, 0) or copy.converts or not layer.x.is_whole:
        return None
    repeats = source.shape[1]
    depth, rest = divmod(layer.x.shape[3], repeats)
    if rest or repeats > MOST_REPEATS or layer.y.size >= layer.x.size:
        return None
    shape = (*layer.x.shape[:3], depth)
    x, passes = source._replace(shape=shape, strides=dense_strides(shape)), list[Loop]()
    for first in range(repeats):
        weights = layer.weights.narrow(1, first, depth, repeats)
        *extras, y = (view.narrow(3, first, depth, repeats) for view in (*layer.extras, layer.y))
        stage = layer.stage.narrowed(slice(first, None, repeats))
        passes.append(layer.replace(inputs=(x, weights, *extras), outputs=(y,), stage=stage))
    return passes

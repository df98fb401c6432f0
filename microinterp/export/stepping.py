"""Recurrent layers with their input's product inside the loop over time.

A host multiplies a whole sequence at once, which is quicker. A device cannot spare the memory for
every step's sums.
"""

from collections import Counter

from microinterp.graph import Graph
from microinterp.kernels.loops.loop import Loop, walk
from microinterp.kernels.loops.product import Convolution, matrix_product
from microinterp.kernels.loops.steps import Steps
from microinterp.kernels.loops.view import View
from microinterp.memory import Tensor


def step_by_step(graph: Graph) -> list[Loop]:
    """The graph's optimised loops, with each product that feeds only a `Steps` moved into it."""
    optimized = graph.optimized()
    uses = Counter(view.tensor for loop in walk(optimized) for view in loop.views)
    uses.update([*graph.outputs, *graph.variables])
    loops: list[Loop] = []
    for loop in optimized:
        if isinstance(loop, Steps) and loops and isinstance(product := loops[-1], Convolution):
            is_private = product.y.tensor is loop.inputs[0].tensor and uses[product.y.tensor] == 2
            if is_private and (merged := _merged(product, loop)):
                loops[-1] = merged
                continue
        loops.append(loop)
    return loops


def _merged(product: Convolution, steps: Steps) -> Steps | None:
    x, (sequence, result), (slot, results) = product.x, steps.inputs, steps.outputs
    depth, width = x.shape[3], product.y.shape[3]
    is_matrix = product.rows.is_identity and product.columns.is_identity and not product.epilogue
    is_plain = is_matrix and product.has_fixed_weights and x.is_dense and product.y.is_whole
    written = {view.tensor for loop in walk([steps]) for view in loop.outputs}
    if not is_plain or x.tensor in written or sequence.size != product.y.size:
        return None
    if sequence.shape[2:] != (width,) or depth * x.dtype.itemsize >= width * slot.dtype.itemsize:
        return None
    strides = (*(stride // width * depth for stride in sequence.strides[:2]), 1)
    rows = x._replace(shape=(*sequence.shape[:2], depth), strides=strides)
    row = Tensor(x.dtype, rows.shape[1:])
    weights, zero_points = (
        product.weights.reshape(width, depth),
        (product.x_zero, product.weight_zero),
    )
    first = matrix_product(View.of(row), weights, slot, product.stage, zero_points)
    merged = Steps(rows, row, [first, *steps.bodies[0]], result, results)
    first.origin = merged.origin = steps.origin
    return merged

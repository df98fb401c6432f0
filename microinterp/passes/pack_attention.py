"""Lays out the keys and values that many queries share, head by head.

They become int16 where a dynamic-range product rounds the attention's result to int8.
"""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from microinterp.kernels.codegen import Target
from microinterp.kernels.loops.attention.loop import Attention
from microinterp.kernels.loops.loop import Loop
from microinterp.kernels.loops.movement.copy import Copy
from microinterp.kernels.loops.reduction.row_quantization import QuantizeRows
from microinterp.kernels.loops.view import View
from microinterp.memory import Tensor
from microinterp.memory.sizes import ceil_div
from microinterp.passes.dataflow import Dataflow

FEWEST_QUERIES, FEWEST_KEYS = 64, 64
"""So many queries repay rounding the keys and values that they share, and so many keys a query."""


DENSE_QUERIES = 320
"""So many repay a mere copy."""


def pack_attention(loops: Sequence[Loop], kept: Collection[Tensor], target: Target) -> list[Loop]:
    if target.is_ram_scarce or not any(type(loop) is Attention for loop in loops):
        return list(loops)
    # Without VNNI, AVX-512's two vector units would spend half their time on the additions.
    is_quicker = target.has_pair_lanes and (target.quad_type or not target.has_masks)
    flow, result = Dataflow(loops, kept), list[Loop]()
    for loop in loops:
        if type(loop) is Attention:
            is_short = is_quicker and _repays(loop) and _is_rounded(flow, loop)
            steps = _shortened(loop) if is_short else _made_dense(loop)
            result += (step.replace(origin=loop.origin) for step in steps)
        else:
            result.append(loop)
    return result


def _uses(loop: Loop) -> int:
    """The queries that meet each key."""
    queries, keys = loop.inputs[:2]
    return queries.size * keys.shape[-2] // _distinct(keys).size


def _repays(loop: Loop) -> bool:
    count, depth = loop.inputs[1].shape[-2:]
    return (
        _uses(loop) >= FEWEST_QUERIES
        and count >= FEWEST_KEYS
        and depth % 2 == loop.outputs[0].shape[-1] % 2 == 0
    )


def _is_rounded(flow: Dataflow, loop: Loop) -> bool:
    reader = flow.sole_reader(loop.outputs[0].tensor)
    return reader is not None and type(flow.loops[reader]) is QuantizeRows


def _distinct(view: View) -> View:
    """Without the heads that only repeat another."""
    pairs = zip(view.shape[:-2], view.strides, strict=False)
    return view._replace(shape=(*(n if stride else 1 for n, stride in pairs), *view.shape[-2:]))


def _made_dense(loop: Attention) -> Iterator[Loop]:
    """A head's rows lie apart among those of the others, and so crowd a few sets of the cache."""
    operands = list(loop.inputs)
    for number in (1, 2) if _uses(loop) >= DENSE_QUERIES else ():
        view = _distinct(operands[number])
        if view.strides[-1] == 1 and view.strides[-2] > view.shape[-1]:
            yield Copy(view, dense := View.of(Tensor(np.float32, view.shape)))
            operands[number] = dense.broadcast_to(operands[number].shape)
    yield loop.replace(inputs=tuple(operands))


def _shortened(loop: Attention) -> Iterator[Loop]:
    # A warm start needs this only for such a model.
    from microinterp.kernels.loops.attention import short

    queries, keys, values, *extras = loop.inputs
    lead, count = queries.shape[:-2], keys.shape[-2]
    rounded, scales = [], []
    for view, most in (_distinct(keys), short.MOST_KEY), (_distinct(values), short.MOST_VALUE):
        if view.strides[-1] != 1:
            yield Copy(view, view := View.of(Tensor(np.float32, view.shape)))
        yield (rows := short.ShortRows(view, most))
        rounded.append(rows.outputs[0])
        scales.append(rows.outputs[1].swapped().broadcast_to((*queries.shape[:-1], count)))
    *heads, _, depth = rounded[1].shape
    pairs = View.of(Tensor(np.int16, (*heads, ceil_div(count, 2), depth, 2)))
    whole = rounded[1].narrow(-2, 0, count & ~1).reshape(*heads, count // 2, 2, depth)
    yield Copy(whole.swapped(), pairs.narrow(-3, 0, count // 2))
    if count % 2:  # The last value stands beside itself, and there has no weight.
        last = rounded[1].narrow(-2, count - 1, 1).reshape(*heads, 1, depth, 1)
        yield Copy(last, pairs.narrow(-3, count // 2, 1))
    words = (
        rounded[0].reinterpret(np.int32).reshape(*rounded[0].shape[:-1], keys.shape[-1] // 2),
        pairs.reinterpret(np.int32).reshape(*pairs.shape[:-1]),
    )
    operands = queries, *(v.broadcast_to((*lead, *v.shape[-2:])) for v in words), *extras, *scales
    (y,) = loop.outputs
    yield short.ShortAttention(operands, y, loop.rule, float(loop.scale), loop.adjust, loop.mask)

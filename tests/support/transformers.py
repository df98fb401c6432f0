"""The blocks of a transformer, as converters spell them."""

from dataclasses import replace
from functools import partial

import numpy as np

from microinterp.schema import ModelBuilder, read_model
from support.models import apply
from support.products import Case
from support.tensors import constant, tensor

HEADS = 2
LOWEST = np.finfo(np.float32).min


def attention(
    queries,
    keys,
    depth,
    group=1,
    mask="ADD",
    is_transposed=False,
    is_capped=False,
    gives_weights=False,
    is_projected=False,
):
    """Takes [batch, position, head, depth] thrice, and a mask. `group` heads share each key."""
    heads, builder = HEADS * group, ModelBuilder()
    cache = (1, HEADS, depth, keys) if is_transposed else (1, keys, HEADS, depth)
    shapes = [(1, queries, heads, depth), cache, cache, (1, 1, queries, keys)][: 3 + bool(mask)]
    types = [np.float32] * 3 + [bool if mask == "SELECT_V2" else np.float32]
    inputs = [tensor(types[n], shape, name=f"input{n}") for n, shape in enumerate(shapes)]
    y, weights = tensor(np.float32, shapes[0]), tensor(np.float32, (1, heads, queries, keys))
    projected = tensor(np.float32, (queries, 64))
    results = [projected] if is_projected else [y, weights] if gives_weights else [y]
    graph = builder.subgraph(inputs, results)
    add = partial(apply, graph)

    def by_head(x, order=(0, 2, 1, 3)):
        return add("TRANSPOSE", x, constant(order), shape=[x.shape[axis] for axis in order])

    def reshaped(x, *shape):
        return add("RESHAPE", x, constant(shape), shape=shape)

    def for_each_head(x):
        x = by_head(x, (0, 1, 3, 2)) if is_transposed else by_head(x)
        x = reshaped(x, HEADS, 1, keys, depth)
        x = add("TILE", x, constant([1, group, 1, 1]), shape=(HEADS, group, keys, depth))
        return reshaped(x, 1, heads, keys, depth)

    scale = constant(np.float32(depth**-0.25))
    q, k = add("MUL", by_head(inputs[0]), scale), add("MUL", for_each_head(inputs[1]), scale)
    scores = add("BATCH_MATMUL", q, k, shape=weights.shape, adj_y=True)
    if is_capped:
        scores = add("MUL", add("TANH", scores), constant(np.float32(3)))
    if mask == "ADD":
        scores = add(mask, scores, inputs[3])
    elif mask:
        scores = add(
            mask, inputs[3], scores, constant(LOWEST), dtype=np.float32, shape=weights.shape
        )
    graph.add("SOFTMAX", [scores], [weights], beta=1.0)
    result = add("BATCH_MATMUL", weights, for_each_head(inputs[2]), shape=q.shape)
    graph.add("TRANSPOSE", [result, constant([0, 2, 1, 3])], [y])
    if is_projected:
        filters = Case("float32", 0, hybrid=True).filters((64, heads * depth), 0, depth)[:2]
        graph.add("FULLY_CONNECTED", [y, *filters], [hidden := replace(projected)])
        graph.add("RESHAPE", [hidden, constant(projected.shape)], [projected])
    return builder.build()


def attention_feed(model, kind):
    """Inputs with a "causal" or "random" mask, or a causal one whose first query is "blind"."""
    graph, rng = read_model(model).subgraphs[0], np.random.default_rng(0)
    infos = [graph.tensors[index] for index in graph.inputs]
    feed = [rng.normal(size=info.shape).astype(np.float32) for info in infos[:3]]
    for info in infos[3:]:
        is_open = np.tri(*info.shape[2:], -1 if kind == "blind" else 2, bool).reshape(info.shape)
        if kind == "random":
            is_open = (rng.random(info.shape) < 0.7) & (rng.random(info.shape[3]) < 0.7)
        bias = rng.normal(size=info.shape).astype(np.float32)
        feed.append(is_open if info.dtype == bool else np.where(is_open, bias, LOWEST))
    return feed


def normalized_products(rows, length, is_rms=False, gives_mean=False):
    """A layer norm or an RMS norm, read by two dynamic-range products whose results are added."""
    case, builder = Case("float32", rows, hybrid=True), ModelBuilder()
    x, y = tensor(np.float32, (1, rows, length)), tensor(np.float32, (1, rows, 24))
    mean = tensor(np.float32, (1, rows, 1))
    graph = builder.subgraph([x], [y, mean] if gives_mean else [y])
    add, last = partial(apply, graph), constant([2])
    graph.add("MEAN", [add("MUL", x, x) if is_rms else x, last], [mean], keep_dims=True)
    spread = mean
    if not is_rms:
        squares = add("SQUARED_DIFFERENCE", x, mean)
        x, spread = (
            add("SUB", x, mean),
            add("MEAN", squares, last, shape=mean.shape, keep_dims=True),
        )
    x = add("MUL", x, add("RSQRT", add("ADD", spread, constant(np.float32(1e-5)))))
    x = add("MUL", x, constant(np.linspace(0.5, 2, length, dtype=np.float32)))
    filters = [case.filters((24, length), 0, length)[:2] for _ in range(2)]
    both = [add("FULLY_CONNECTED", x, *f, shape=y.shape, keep_num_dims=True) for f in filters]
    graph.add("ADD", both, [y])
    return builder.build()

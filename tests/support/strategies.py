"""Hypothesis strategies for shapes, scales and tensors."""

import itertools

import numpy as np
from hypothesis import strategies as st

from microinterp.memory import Buffer, Overlap
from support.tensors import quantized

seeds = st.integers(0, 2**32 - 1)


def shapes(min_rank=1, max_rank=4, min_side=1, max_side=6):
    sides = st.integers(min_side, max_side)
    return st.lists(sides, min_size=min_rank, max_size=max_rank).map(tuple)


def scales(low=2**-9, high=2**-1):
    """float32 scales, spread evenly over the orders of magnitude."""
    return st.floats(np.log2(low), np.log2(high)).map(lambda power: float(np.float32(2**power)))


def zero_points(dtype):
    """Any value of an 8-bit type, and 0 for the others, which are symmetric."""
    if np.dtype(dtype).name not in ("int8", "uint8"):
        return st.just(0)
    return st.integers(np.iinfo(dtype).min, np.iinfo(dtype).max)


def quantizations(dtype):
    """(scale, zero point) pairs under which the type spans from 0.5 to 128."""
    shrink = 256 if np.dtype(dtype) == np.int16 else 1
    return st.tuples(scales().map(lambda scale: scale / shrink), zero_points(dtype))


def quantized_tensors(dtype, shape=()):
    """`quantized(dtype, shape)`, with any scale and zero point."""
    return quantizations(dtype).map(lambda pair: quantized(dtype, shape, *pair))


@st.composite
def planning_problems(draw, most_buffers=14, most_bytes=200, steps=8):
    """Buffers, and leave for some to overlap."""
    spans = st.tuples(st.integers(0, most_bytes), st.integers(0, steps), st.integers(0, 3))
    drawn = draw(st.lists(spans, min_size=1, max_size=most_buffers))
    buffers = [Buffer(size, first, first + length) for size, first, length in drawn]
    pairs = itertools.permutations(range(len(buffers)), 2)
    meeting = [(a, b) for a, b in pairs if buffers[a].first == buffers[b].last]
    leads = st.none() | st.integers(0, most_bytes)
    return buffers, [Overlap(*pair, draw(leads)) for pair in meeting if draw(st.booleans())]

"""Hypothesis strategies for shapes, scales and tensors."""

import numpy as np
from hypothesis import strategies as st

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

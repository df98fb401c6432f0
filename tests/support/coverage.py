"""Parametrises tests from the registry, and records which operators and types have one."""

import numpy as np
import pytest

from microinterp.kernels import REGISTRY

COVERED = set()
"""The (operator, dtype) pairs of every test that has been imported. None stands for no type."""


def declared_pairs(name):
    dtypes = sorted(REGISTRY[name].dtypes, key=str)
    return [(name, dtype) for dtype in dtypes or [None]]


def every_type(*names, dtypes=None, without=()):
    """Give a test the parameters `name` and `dtype`: each type that each operator declares.

    `dtypes` keeps only some of those types, and `without` leaves some out.
    """
    kept = None if dtypes is None else set(map(np.dtype, dtypes))
    dropped = set(map(np.dtype, without))
    pairs = [
        (name, dtype)
        for operator in names
        for name, dtype in declared_pairs(operator)
        if (kept is None or dtype in kept) and dtype not in dropped
    ]
    COVERED.update(pairs)
    return pytest.mark.parametrize(("name", "dtype"), pairs, ids=str)

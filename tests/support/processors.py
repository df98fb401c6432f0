"""Runs compiled code as lesser processors would, as far as this one can stand in for them."""

import os
from unittest import mock

import pytest

from microinterp.compiler import NumbaEngine
from microinterp.kernels.loops.loop import NumpyEngine
from microinterp.schema import UnsupportedError


def _engines():
    yield pytest.param(NumpyEngine(), id="numpy")
    for cpu in ("", "scalar", "x86-64", "haswell", "skylake-avx512"):
        with mock.patch.dict(os.environ, MICROINTERP_CPU=cpu):
            try:
                engine = NumbaEngine()
            except UnsupportedError:
                continue
        yield pytest.param(engine, id=cpu or "host")


every_processor = pytest.mark.parametrize("processor", list(_engines()))
"""Gives a test the parameter `processor`: the NumPy engine, or a compiling one."""

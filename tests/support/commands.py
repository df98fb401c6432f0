"""Runs the `microinterp` command in this process, and makes small models for it."""

import contextlib
import io
import json
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest

from microinterp.cli import main
from microinterp.schema import ModelBuilder
from support.tensors import constant, random_values, tensor

HOSTILE_NAME = "<script>x</script>[bold]\x1b[2J=1+1"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


def command(*arguments):
    out, err = io.StringIO(), io.StringIO()
    redirected = contextlib.redirect_stdout(out), contextlib.redirect_stderr(err)
    with redirected[0], redirected[1], pytest.raises(SystemExit) as exit:
        main(list(map(str, arguments)))
    return Outcome(exit.value.code, out.getvalue(), err.getvalue())


def saved(path, content):
    path.write_bytes(content)
    return path


def identity_model(*inputs):
    """Gives back each input, which shows what a reader made of a file."""
    builder = ModelBuilder()
    graph = builder.subgraph(inputs)
    for info in inputs:
        result = replace(info, name=f"{info.name}_out")
        graph.add("RESHAPE", [info, constant(np.array(info.shape, np.int32))], [result])
        graph.outputs.append(result)
    return builder.build()


def dense_model(dtype="int8", layers=3, width=64, name="hidden", coarse_layer=None):
    """Fully connected layers, with the same real weights in float32 and in int8."""

    def values(name, scale=0.02):
        return tensor(dtype, [1, width], scale if dtype == "int8" else None, name=name)

    builder, step = ModelBuilder(), np.float32(1 / 73.3 / width**0.5)
    graph = builder.subgraph([x := values("input")])
    for layer in range(layers):
        stored = random_values("int8", [width, width], layer + 1, low=-127)
        weights = constant(stored, scale=step) if dtype == "int8" else constant(stored * step)
        y = values(f"{name}{layer}", 2 if layer == coarse_layer else 0.041)
        graph.add("FULLY_CONNECTED", [x, weights, None], [x := y])
    graph.outputs.append(x)
    return builder.build()

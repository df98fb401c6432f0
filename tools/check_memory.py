"""Check a whole process's peak memory beside LiteRT's, on a chain of 180 MB of int8 weights.

    python tools/check_memory.py [MODEL...]

Any further models are checked too. It needs Linux, and exits 1 where a limit is passed.
"""

import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
from benchmark import whole_process
from dense_layers import INT8

from microinterp.schema import ModelBuilder, Quantization, TensorInfo

LAYERS, WIDTH = 20, 3000
LIMITS = {"cold": (1.5, 150e6), "warm": (1, 80e6)}
"""So many times LiteRT's peak, and so many bytes more."""


def chain() -> bytes:
    rng, builder = np.random.default_rng(0), ModelBuilder()
    values = [TensorInfo("", INT8, (1, WIDTH), Quantization.of(0.1)) for _ in range(LAYERS + 1)]
    graph = builder.subgraph(values[:1], values[-1:])
    for x, y in pairwise(values):
        stored = rng.integers(-127, 128, (WIDTH, WIDTH), INT8)
        weights = TensorInfo("", INT8, stored.shape, Quantization.of(2e-4), stored)
        graph.add("FULLY_CONNECTED", [x, weights, None], [y])
    return builder.build()


def fits(model: Path) -> bool:
    verdicts = []
    with tempfile.TemporaryDirectory() as cache:
        theirs = whole_process("ai_edge_litert.interpreter", model, cache)[1]
        for start, (factor, extra) in LIMITS.items():
            ours, limit = whole_process("microinterp", model, cache)[1], factor * theirs + extra
            print(f"{model.stem}, {start}: {ours / 1e6:.0f} MB, of {limit / 1e6:.0f} MB allowed")
            verdicts.append(ours <= limit)
    return all(verdicts)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        (made := Path(folder, "chain.tflite")).write_bytes(chain())
        verdicts = [fits(model) for model in (made, *map(Path, sys.argv[1:]))]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()

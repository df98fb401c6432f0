"""Check compiled code on this computer against the NumPy engine, alone and with threads.

python tools/check_host.py [--has FEATURE] MODEL...
"""

import argparse
import ctypes
import os
import re
from pathlib import Path

import numpy as np

from microinterp import Interpreter
from microinterp.compiler import NumbaEngine
from microinterp.compiler.jit.linker import link
from microinterp.compiler.llvm import object_code
from microinterp.compiler.processor import host_target
from microinterp.kernels.loops.elementwise import Map
from microinterp.memory import Tensor

ROOT = Path(__file__).resolve().parent.parent

LARGE_FRAME = """
define i32 @large_frame() {
  %frame = alloca [100000 x i32]
  store volatile i32 7, ptr %frame
  %value = load volatile i32, ptr %frame
  ret i32 %value
}
"""


def assert_close(results, expected):
    for got, want in zip(results, expected, strict=True):
        allowed = 1e-4 * np.abs(want).max() if want.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, want, rtol=0, atol=allowed, strict=True)


def check_readme():
    os.chdir(ROOT)
    [example] = re.findall(r"(?s)```python\n(.*?)```", Path("README.md").read_text("utf-8"))
    exec(example, names := {})
    assert names["model"].engine == "numba"


def check_library_calls():
    """Compiled code finds the C library, and the routine that probes a large stack frame."""

    def formula(x):
        return np.hypot(np.sin(x), np.cos(x) + x) + np.arctan2(x, x + 1) + np.fmod(x, 0.75)

    for dtype in np.float32, np.float64:
        for count in 1, 33:
            values = np.linspace(1, 5, count, dtype=dtype)
            x, y = Tensor.holding(values), Tensor.holding(np.zeros_like(values))
            NumbaEngine().prepare([Map(formula, [x], y)])()
            assert_close([y.data], [formula(values)])
    library = link([object_code(LARGE_FRAME, host_target())], ["large_frame"])
    assert ctypes.CFUNCTYPE(ctypes.c_int)(library["large_frame"])() == 7


def check_model(path):
    plain = Interpreter(path, engine="numpy")
    compiled = Interpreter(path, engine="numba", num_threads=2)
    random, inputs = np.random.default_rng(0), plain.get_input_details()
    for _ in range(3):
        feed = [random.uniform(-99, 99, d["shape"]).astype(d["dtype"]) for d in inputs]
        assert_close(compiled.run(*feed), plain.run(*feed))
    batch = [random.integers(0, 2, (4, *d["shape"][1:])).astype(np.float32) for d in inputs]
    assert_close(compiled.predict(*batch), plain.predict(*batch))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--has", action="append", default=[], help="a feature that must be in use")
    arguments = parser.parse_args()
    target = host_target()
    assert target.has(*arguments.has), target
    for path in arguments.models:
        check_model(path)
        print("ok", path.stem, flush=True)
    check_library_calls()
    check_readme()
    print("ok", target.triple, target.cpu, *arguments.has)


if __name__ == "__main__":
    main()

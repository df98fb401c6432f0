"""Fuzz loading and running with atheris (`pip install atheris`).

    python tools/fuzz.py FOLDER -max_total_time=600

FOLDER holds small models to start from, and gains those that reach new code. The other arguments
are libFuzzer's. Any exception but a `microinterp.Error` is a fault, and its input is saved.
"""

import contextlib
import sys

import atheris

with atheris.instrument_imports(include=["microinterp"]):
    import microinterp

# Low limits keep each trial short.
LIMITS = microinterp.Limits(arena_bytes=1 << 22, while_iterations=50)


def trial(content):
    with contextlib.suppress(microinterp.Error):
        interpreter = microinterp.Interpreter(model_content=content, engine="numpy", limits=LIMITS)
        interpreter.allocate_tensors()
        interpreter.invoke()


if __name__ == "__main__":
    atheris.Setup(sys.argv, trial)
    atheris.Fuzz()

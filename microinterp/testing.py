"""Assertions for the tests of your own models and kernels."""

from typing import Any

from microinterp.compare import Comparison, compare
from microinterp.compare.comparison import Inputs
from microinterp.files.feeds import StrPath

MOST_LAYERS_SHOWN = 10


def assert_matches(
    model: StrPath | bytes,
    inputs: Inputs = (),
    *,
    against: StrPath = "litert",
    allow_known: bool = False,
    **options: Any,
) -> Comparison:
    """Fail unless every layer agrees with a peer or a dump. The options are those of `compare`.

    `allow_known` lets the departures pass whose reason is known.
    """
    __tracebackhide__ = True
    result = compare(model, inputs, against=against, **options)
    failing = {"differs"} if allow_known else {"differs", "known"}
    faults = [layer for layer in result.layers if layer.verdict in failing]
    if faults and not result.agrees:
        lines = [
            f"  {layer}: {layer.isolated}" + (f" ({layer.known})" if layer.known else "")
            for layer in faults[:MOST_LAYERS_SHOWN]
        ]
        raise AssertionError("\n".join([result.summary, *lines]))
    return result


def assert_quantization_keeps(
    model: StrPath | bytes,
    float_model: StrPath,
    inputs: Inputs = (),
    *,
    snr_db: float,
    **options: Any,
) -> Comparison:
    """Fail unless the outputs keep this signal-to-noise ratio against the float model's."""
    __tracebackhide__ = True
    result = compare(model, inputs, against=float_model, min_snr=snr_db, **options)
    if not result.agrees:
        raise AssertionError(result.summary)
    return result

"""One kernel class for each operator, by family."""

from types import ModuleType

from microinterp.kernels.ops import elementwise, layout, linear, reduction

__all__ = ["elementwise", "layout", "linear", "rarer_families", "reduction"]


def rarer_families() -> list[ModuleType]:
    """Imports the modules that most models start without."""
    from microinterp.kernels.ops import random, recurrent, stablehlo, vision
    from microinterp.kernels.ops.control import control_flow, tensor_lists, variables, while_loop
    from microinterp.kernels.ops.signal import (
        circular_buffer,
        filter_bank,
        spectra,
        speech,
        streaming,
    )

    control = control_flow, tensor_lists, variables, while_loop
    signal = circular_buffer, filter_bank, spectra, speech, streaming
    return [random, recurrent, stablehlo, vision, *control, *signal]

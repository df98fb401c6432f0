"""Steps that formulas need and NumPy has no name for. Each takes arrays or values."""

import numpy as np

from microinterp.kernels.codegen.value import Operand, Value
from microinterp.schema import ExecutionError


def require(condition: Operand, message: str) -> None:
    """End the inference with `message` unless the condition holds everywhere."""
    if isinstance(condition, Value):
        condition.code.require(condition, message)
    elif not np.all(condition):
        raise ExecutionError(message)

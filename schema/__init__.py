"""Bytes to validated, immutable model records, and back."""

from microinterp.schema.errors import (
    ConfigureError,
    Error,
    ExecutionError,
    InputError,
    LimitError,
    ModelError,
    UnsupportedError,
)
from microinterp.schema.records import (
    ABSENT,
    Array,
    DType,
    Model,
    Operator,
    Quantization,
    Shape,
    Signature,
    Subgraph,
    TensorInfo,
)

__all__ = [
    "ABSENT",
    "Array",
    "ConfigureError",
    "DType",
    "Error",
    "ExecutionError",
    "InputError",
    "LimitError",
    "Model",
    "ModelError",
    "Operator",
    "Quantization",
    "Shape",
    "Signature",
    "Subgraph",
    "TensorInfo",
    "UnsupportedError",
]

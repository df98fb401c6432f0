"""Bytes to validated, immutable model records, and back."""

from microinterp.schema.builder import ModelBuilder, SubgraphBuilder, one_operator
from microinterp.schema.errors import (
    ConfigureError,
    Error,
    ExecutionError,
    InputError,
    LimitError,
    ModelError,
    UnsupportedError,
)
from microinterp.schema.limits import DEFAULT_LIMITS, Limits
from microinterp.schema.reader import read_model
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
from microinterp.schema.writer import write_model

__all__ = [
    "ABSENT",
    "DEFAULT_LIMITS",
    "Array",
    "ConfigureError",
    "DType",
    "Error",
    "ExecutionError",
    "InputError",
    "LimitError",
    "Limits",
    "Model",
    "ModelBuilder",
    "ModelError",
    "Operator",
    "Quantization",
    "Shape",
    "Signature",
    "Subgraph",
    "SubgraphBuilder",
    "TensorInfo",
    "UnsupportedError",
    "one_operator",
    "read_model",
    "write_model",
]

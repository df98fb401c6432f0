"""The schema's tables and enums, learnt from the `tflite` package.

Importing that package loads 190 generated modules and takes longer than loading and running a small
model, and its accessors are slow and check nothing. So each module is loaded alone, when first
needed, and asked only where its fields lie.
"""

import importlib.machinery
import importlib.util
import re
import struct
from collections.abc import Callable
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from flatbuffers import number_types

from microinterp.schema.records import DType

IDENTIFIER = b"TFL3"
SCHEMA_VERSION = 3
BLOCKWISE = 2
"""The code of BlockwiseQuantization among a tensor's kinds of `details`."""

# What LiteRT's schema has gained since that package: enums' members, and tables of int32 fields.
_NEWER_CODES = {
    "TensorType": {"INT2": 19, "UINT4": 20, "FLOAT8_E4M3FN": 21, "FLOAT8_E5M2": 22},
    "BuiltinOperator": {"STABLEHLO_CASE": 209},
    "BuiltinOptions2": {"StablehloCaseOptions": 23},
}
_NEWER_TABLES = {
    "BlockwiseQuantization": "scales zero_points block_size block_shape[]",
    "StablehloCaseOptions": "branch_subgraph_indices[]",
}


class Field(NamedTuple):
    """A field of a table. One with neither `scalar` nor `element` refers to strings or tables."""

    slot: int
    default: Any
    adder: Callable[[Any, Any], None]
    scalar: struct.Struct | None
    element: DType | None


@cache
def fields(table: str) -> dict[str, Field]:
    """A table's fields, by their names in snake case."""
    if table in _NEWER_TABLES:
        declared = enumerate(_NEWER_TABLES[table].split())
        return {
            name.removesuffix("[]"): _int32_field(slot, "[]" in name) for slot, name in declared
        }
    module = _generated(table)
    prefix = f"{table}Add"
    found = {}
    for function, adder in vars(module).items():
        if function.startswith(prefix):
            name = function.removeprefix(prefix)
            call = _RecordedCall()
            adder(call, 0)
            kind = call.method.removeprefix("Prepend").removesuffix("Slot")
            flags = getattr(number_types, f"{kind}Flags", None)
            scalar = flags.packer_type if flags else None
            default = flags.py_type(call.default) if flags else None
            element = _element_type(getattr(module, table), name)
            snake_case = re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()
            found[snake_case] = Field(call.slot, default, adder, scalar, element)
    return found


@cache
def codes(enum: str) -> dict[str, int]:
    """An enum's values, by name."""
    members = vars(getattr(_generated(enum), enum))
    known = {name: code for name, code in members.items() if not name.startswith("_")}
    return known | _NEWER_CODES.get(enum, {})


@cache
def names(enum: str) -> dict[int, str]:
    """An enum's names, by value."""
    return {code: name for name, code in codes(enum).items()}


@cache
def _folders() -> list[str]:
    package = importlib.util.find_spec("tflite")
    return (package.submodule_search_locations if package else None) or []


@cache
def _generated(name: str) -> ModuleType:
    spec = importlib.machinery.PathFinder.find_spec(f"tflite.{name}", _folders())
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(f"No module named 'tflite.{name}'", name="tflite")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _int32_field(slot: int, is_vector: bool) -> Field:
    def add(builder: Any, value: int) -> None:
        prepend = builder.PrependUOffsetTRelativeSlot if is_vector else builder.PrependInt32Slot
        prepend(slot, value, 0)

    if is_vector:
        return Field(slot, None, add, None, np.dtype("<i4"))
    return Field(slot, 0, add, struct.Struct("<i"), None)


class _RecordedCall:
    """Stands in for the builder that a generated adder calls as `PrependInt8Slot(slot, x, 0)`."""

    def __getattr__(self, method: str) -> Callable[[int, Any, Any], None]:
        def record(slot: int, value: Any, default: Any) -> None:
            self.method, self.slot, self.default = method, slot, default

        return record


def _element_type(reader: type, field: str) -> DType | None:
    accessor = getattr(reader, f"{field}AsNumpy", None)
    if accessor is None:
        return None
    table = SimpleNamespace(Offset=lambda _: 1, GetVectorAsNumpy=lambda flags, _: flags)
    element: DType = np.dtype(accessor(SimpleNamespace(_tab=table)).packer_type.format)
    return element

"""What a formula costs, found by writing it for one element."""

from collections.abc import Callable, Iterable
from dataclasses import is_dataclass
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from microinterp.kernels.codegen.function import Function
from microinterp.kernels.codegen.ir import flattened
from microinterp.kernels.codegen.target import Target
from microinterp.kernels.codegen.value import Operand, Value, refuse
from microinterp.schema import DType, UnsupportedError

Formula: TypeAlias = Callable[..., Operand]
"""Takes an operand for each input and returns the output's, or a tuple for several outputs."""


class Cost(NamedTuple):
    instructions: int
    """The loads of its operands among them."""

    can_fail: bool


_KNOWN: WeakKeyDictionary[object, dict[object, Cost]] = WeakKeyDictionary()
"""For those of our formulas that are values, and so are equal in many layers."""


class _Sketch(Function):
    """Passes measure formulas at every start, which must not pay for finding their best form."""

    unwritten = 0

    def abridge(self, formula: Formula, plain: Formula, length: int, *operands: Operand) -> Operand:
        self.unwritten += length
        return next(x for x in operands if isinstance(x, Value))


def cost_of(formula: Formula, dtypes: Iterable[DType], target: Target) -> Cost:
    """Raises `UnsupportedError` for a formula that only NumPy can run."""
    if not (is_dataclass(formula) and type(formula).__module__.startswith("microinterp.")):
        return _cost(formula, dtypes, target)
    known, key = _KNOWN.setdefault(formula, {}), (tuple(dtypes), target)
    if key not in known:
        known[key] = _cost(formula, *key)
    return known[key]


def _cost(formula: Formula, dtypes: Iterable[DType], target: Target) -> Cost:
    code = _Sketch(target)
    try:
        results = formula(*(code.pointer_parameter(dtype)[0] for dtype in dtypes))
    except (TypeError, AttributeError) as error:
        raise UnsupportedError(f"the formula has no compiled form: {error}") from error
    for result in results if isinstance(results, tuple) else [results]:
        if (result.lanes if isinstance(result, Value) else np.size(result)) > 1:
            refuse("an array of several constants, which belongs among the inputs,")
    written = sum(1 + 3 * len(step.blocks) for step in flattened(code.finish().body[:-1]))
    return Cost(written + code.unwritten, bool(code.failures))

"""One Map out of several, with every stretch from one byte to another as a single table."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from microinterp.kernels.codegen import Formula, Operand, Target, Value
from microinterp.kernels.loops.elementwise import Map
from microinterp.kernels.loops.loop import joint_origin
from microinterp.kernels.loops.view import View
from microinterp.kernels.numerics.byte_tables import Tabulated, is_byte
from microinterp.memory import Tensor
from microinterp.schema import UnsupportedError


class Expression:
    """A formula of inputs and of other steps' results, as its output would have stored it."""

    def __init__(self, formula: Formula, arguments: Sequence["Term"], like: View) -> None:
        self.formula, self.arguments, self.dtype = formula, arguments, like.dtype


Term: TypeAlias = View | Expression


def compose(members: Sequence[Map]) -> Map:
    """The Map that gives the last member's outputs. All have one shape, and none is idle."""
    last = members[-1]
    if len(members) == 1 and not (any(map(is_number, last.inputs)) and _gives_a_byte(last)):
        return last
    results: dict[Tensor, Expression] = {}
    bytes_behind: dict[Term, Term] = {}
    for member in members:
        output = member.outputs[0]
        arguments = [results.get(view.tensor, view) for view in member.inputs]
        step = Expression(member.formula, arguments, output)
        sources = {bytes_behind.get(term, term) for term in arguments if not is_number(term)}
        if len(sources) == 1 and is_byte((source := sources.pop()).dtype):
            if _gives_a_byte(member):
                step = Expression(_table(step, source), [source], output)
            bytes_behind[step] = source
        results[output.tensor] = step
    inputs = list(_inputs(step))
    merged = Map(
        lambda *operands: _apply(step, dict(zip(inputs, operands, strict=True))),
        inputs,
        *last.outputs,
    )
    merged.origin = joint_origin(members)
    return merged


def is_number(term: Term) -> bool:
    return isinstance(term, View) and term.is_constant and not any(term.strides) and term.size > 0


def is_total(step: Map, longest: int) -> bool:
    """Whether a map has so few instructions, and no check that a tile's idle lanes could fail."""
    try:
        instructions, can_fail = step.cost(Target(""))
    except UnsupportedError:  # The NumPy engine can still run it.
        return False
    return not can_fail and instructions <= longest


def _gives_a_byte(loop: Map) -> bool:
    return len(loop.outputs) == 1 and is_byte(loop.outputs[0].dtype)


def _inputs(step: Expression, end: Term | None = None) -> dict[View, None]:
    """The views that a step's result depends on, in order, leaving out those behind `end`."""
    found: dict[View, None] = {}
    pending: list[Term] = [step]
    seen = {step, end}
    for term in pending:
        if isinstance(term, View):
            found[term] = None
        else:
            pending += [other for other in dict.fromkeys(term.arguments) if other not in seen]
            seen.update(term.arguments)
    return found


def _apply(step: Expression, known: dict[Term, Operand]) -> Operand:
    """A step's formula on its arguments. Each is worked out once, and added to `known`."""
    for term in step.arguments:
        if isinstance(term, Expression) and term not in known:
            known[term] = _apply(term, known).astype(term.dtype, copy=False)
    return step.formula(*(known[term] for term in step.arguments))


def _table(step: Expression, source: Term) -> Tabulated:
    """A step that depends only on constants and on one byte, as a formula of that byte."""

    def formula(byte: Operand) -> Operand:
        known: dict[Term, Operand] = {source: byte}
        for view in _inputs(step, source):
            number = np.array(view.array().flat[0], ndmin=1)
            is_compiled = isinstance(byte, Value)
            known[view] = byte.code.value(number, lanes=byte.lanes) if is_compiled else number
        return _apply(step, known).astype(step.dtype)

    return Tabulated(formula, [source.dtype])

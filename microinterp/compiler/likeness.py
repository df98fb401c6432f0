"""Finds the loops that are alike but for their tensors, so that their code is written once.

Code follows from a loop's attributes, its formulas' closures and its operands' layouts. The key has
all of those, and a loop that holds anything which it cannot stand for is like no other.
"""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any, Self

import numpy as np

from microinterp.kernels.codegen import Derived
from microinterp.kernels.codegen.function import Function, Parameter
from microinterp.kernels.codegen.ir import Op
from microinterp.kernels.loops.loop import Loop
from microinterp.kernels.loops.view import View
from microinterp.memory import Tensor

SMALL_BYTES = 256
"""Arrays and constants of up to so many bytes are known by their values."""

MOST_OBJECTS = 200

_PLAIN = {NoneType, bool, int, str, bytes, range}
_NAMED = np.dtype, np.ufunc, type, Enum, ModuleType


class _Unlike(Exception):
    pass


class Likeness:
    """A loop's key, which must be made before its code is written."""

    def __init__(self, loop: Loop) -> None:
        walker = _Walker()
        self.key = walker.key(loop)
        self._tensors = walker.tensors
        """Those that the key has numbers for."""
        self._looks = self._count_looks()

    def _count_looks(self) -> int:
        return sum(t.looks for t in self._tensors if t.nbytes > SMALL_BYTES)

    def vouches_for(self, parameters: list[Parameter]) -> bool:
        """Whether the function since written owes large constants nothing but `Derived` data."""
        views = (p.view if isinstance(p, Derived) else p for p in parameters)
        read = {view.tensor for view in views if isinstance(view, View)}
        return read <= set(self._tensors) and self._count_looks() == self._looks

    def moved(self, parameters: list[Parameter], twin: Self) -> list[Parameter]:
        """The same parameters for a loop with an equal key."""
        theirs = dict(zip(self._tensors, twin._tensors, strict=True))

        def move(source: Parameter) -> Any:
            if isinstance(source, Derived):
                return replace(source, view=move(source.view))
            return View(theirs[source.tensor], *source[1:]) if isinstance(source, View) else source

        return list(map(move, parameters))


class Sketch(Function):
    """A function that leaves out repeats. Loops of one layout and equal sketches have equal code.

    It serves products whose output stages have tables, on whose values their code does depend.
    """

    is_whole = True

    def skips(self, layout: object) -> bool:
        self.is_whole = False
        self.do(Op.CALL, [], repr(layout))
        return True


def layout_of(loop: Loop) -> Hashable:
    return type(loop), *[(view.is_constant, *view[1:4]) for view in loop.views]


def likeness_of(loop: Loop) -> Likeness | None:
    with suppress(_Unlike, RecursionError, ValueError):  # A closure's cell may be empty.
        return Likeness(loop)
    return None


class _Walker:
    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self._seen: dict[int, tuple[int, object]] = {}

    def key(self, value: Any) -> Hashable:
        kind: Any = type(value)
        if kind in _PLAIN or isinstance(value, _NAMED):
            return kind, value
        if kind is View:
            return kind, self._once(value.tensor), value[1:]
        if kind is Tensor:  # Of a view's tensor, code takes only the bytes.
            return self._once(value), self.key([value.quantization, value.blocks, value.bounds])
        if isinstance(value, tuple | list):
            return kind, *map(self.key, value)
        if kind is dict:
            return kind, *map(self.key, value.items())
        if isinstance(value, float | np.generic):
            return kind, np.asarray(value).tobytes()
        if kind is np.ndarray and value.nbytes <= SMALL_BYTES and value.dtype != object:
            return kind, value.dtype, value.shape, value.tobytes()
        return self._once(value)

    def _once(self, value: Any) -> Hashable:
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        if len(self._seen) == MOST_OBJECTS:
            raise _Unlike
        self._seen[id(value)] = len(self._seen), value
        return self._contents(value)

    def _contents(self, value: Any) -> Hashable:
        kind: Any = type(value)
        if kind is Tensor:
            self.tensors.append(value)
            is_known = value.is_constant and value.nbytes <= SMALL_BYTES
            values = is_known and value.data.tobytes()
            return kind, value.dtype, value.shape, value.is_constant, values
        if kind is FunctionType:
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            defaults = value.__defaults__, value.__kwdefaults__
            return id(value.__code__), id(value.__globals__), self.key([cells, defaults])
        if kind is MethodType:
            return kind, self.key([value.__func__, value.__self__])
        if kind is partial:
            return kind, self.key([value.func, value.args, value.keywords])
        if kind in (BuiltinFunctionType, type(np.where)):
            return kind, value
        is_ours = kind.__module__.startswith("microinterp.") and not isinstance(value, Tensor)
        if not is_ours or hasattr(kind, "__slots__"):
            raise _Unlike
        # Cached properties count, since they may stand for an earlier look at a constant.
        return kind, *[(n, self.key(part)) for n, part in vars(value).items() if n != "origin"]

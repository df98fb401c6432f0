"""Loops to one module: a function for each distinct loop, and entry points that call them."""

import gc
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from microinterp.compiler import cache
from microinterp.compiler.constants import ConstantPool
from microinterp.compiler.forks import delays_forks
from microinterp.compiler.likeness import Likeness, Sketch, layout_of, likeness_of
from microinterp.kernels.codegen import Derived, Function, Pointer, Target, Value
from microinterp.kernels.codegen.function import Parameter, Scratch
from microinterp.kernels.codegen.ir import Op, Procedure
from microinterp.kernels.codegen.print_llvm import print_llvm
from microinterp.kernels.loops.loop import Access, Loop, walk
from microinterp.kernels.loops.view import View
from microinterp.memory import Tensor
from microinterp.schema import Array

Progress: TypeAlias = Callable[[int, int], None]

CALLS_PER_PART = 128
"""LLVM's time grows faster than a function's length, so a long run of calls is cut into parts."""

LONGEST_NAMES = 40

WORTH_COMPARING = 8
"""The loops of one layout from which it pays to look for those with the same code."""


def operator_names(origin: str) -> str:
    """The end of a symbol, such as "_conv_2d_add", for those who read the code or profile it."""
    words = re.findall("[a-z0-9]+", " ".join(re.findall(r"\((.*?)\)", origin)).lower())
    return "".join(f"_{word}" for word in words)[:LONGEST_NAMES].rstrip("_")


class CompiledLoop(NamedTuple):
    """A function's symbol, which may serve other loops too, and this loop's own use of it."""

    symbol: str
    parameters: list[Parameter]
    failures: list[str]
    scratch_bytes: int
    shared_items: int

    @classmethod
    def of(cls, symbol: str, code: Function) -> "CompiledLoop":
        return cls(symbol, code.parameters, code.failures, code.scratch_bytes, code.shared_items)


class Program:
    """The functions of some loops. Each is held to whatever its loop `stated` for a plan."""

    @delays_forks
    def __init__(
        self,
        loops: Iterable[Loop],
        target: Target,
        progress: Progress | None = None,
        stated: Mapping[Loop, Access] | None = None,
        ship: Callable[[str, Procedure, set[str]], None] | None = None,
    ) -> None:
        """With `ship`, each loop's function and its libraries go there, and not into `text`."""
        self.target, self._ship = target, ship or self._keep
        self.constants = ConstantPool(target.alignment)
        self.failures: list[str] = []
        """What each status of an entry point means, from 1 on."""
        self.libraries: set[str] = set()
        self.steps: dict[Loop, CompiledLoop] = {}
        self.procedures: dict[str, Procedure] = {}
        """Each distinct loop, and then the entry points and their parts."""

        self.exported: list[str] = []
        self.borrowers: dict[Procedure, str] = {}
        self._symbols: dict[Procedure, str] = {}
        self._sketched: dict[Hashable, str] = {}
        self._written: dict[Hashable, tuple[Likeness, CompiledLoop]] = {}
        leaves = {loop: layout_of(loop) for loop in walk(loops) if not loop.bodies}
        counts, repeats = Counter(leaves.values()), Counter[Hashable]()
        for done, (loop, layout) in enumerate(leaves.items()):
            if progress:
                progress(done, 2 * len(leaves))  # LLVM takes the other half.
            known = len(self._symbols)
            # Layers of integers often differ in their output stages, and a vain search costs time.
            if not stated and counts[layout] >= WORTH_COMPARING:
                self.steps[loop] = self._write_once(loop, may_sketch=repeats[layout] > 0)
            else:
                self.steps[loop] = self._write(loop, stated.get(loop) if stated else None)
            repeats[layout] += 1 if len(self._symbols) == known else -1
            gc.collect(0)  # A function refers to itself, and to its packed weights.
        self.scratch_bytes = max((step.scratch_bytes for step in self.steps.values()), default=0)
        """The most that any one loop needs."""
        self.is_shared = any(step.shared_items for step in self.steps.values())

    def _write(self, loop: Loop, stated: Access | None = None) -> CompiledLoop:
        return self._add(loop, loop.write(Function(self.target, cache.remember), stated))

    def _write_once(self, loop: Loop, may_sketch: bool) -> CompiledLoop:
        """Write no more than it takes to find an earlier loop with the same code."""
        likeness = likeness_of(loop)
        if likeness and (known := self._written.get(likeness.key)):
            first, step = known
            return step._replace(parameters=first.moved(step.parameters, likeness))
        step = self._sketch(loop) if may_sketch else self._write(loop)
        if likeness and likeness.vouches_for(step.parameters):
            self._written[likeness.key] = likeness, step
        return step

    def _sketch(self, loop: Loop) -> CompiledLoop:
        loop.write(sketch := Sketch(self.target, cache.remember))
        if sketch.is_whole:
            return self._add(loop, sketch)
        key = layout_of(loop), sketch.finish()
        if symbol := self._sketched.get(key):
            return CompiledLoop.of(symbol, sketch)
        step = self._write(loop)
        brief = CompiledLoop.of(step.symbol, sketch)
        if len(brief.parameters) == len(step.parameters) and brief[2:] == step[2:]:
            self._sketched[key] = step.symbol
        return step

    def _add(self, loop: Loop, code: Function) -> CompiledLoop:
        procedure, name = code.finish(), f"loop{len(self._symbols)}{operator_names(loop.origin)}"
        symbol = self._symbols.setdefault(procedure, name)
        if symbol == name:
            self._ship(symbol, procedure, code.libraries)
        return CompiledLoop.of(symbol, code)

    def _keep(self, symbol: str, procedure: Procedure, libraries: set[str]) -> None:
        self.procedures[symbol] = procedure
        self.libraries |= libraries

    def add_entry(self, name: str, loops: Sequence[Loop], caller: Callable[[], "Caller"]) -> None:
        """Define `int name(void *base)`, which runs `loops` and returns 0 or a failure's number."""
        self.add_caller(self.calling(loops, caller), name)

    def calling(self, loops: Sequence[Loop], caller: Callable[[], "Caller"]) -> Procedure:
        """A function that runs `loops`, for `add_caller`."""
        entry = caller()
        if len(loops) <= CALLS_PER_PART:
            for loop in loops:
                entry.call(loop)
        else:
            for start in range(0, len(loops), CALLS_PER_PART):
                part = caller()
                for loop in loops[start : start + CALLS_PER_PART]:
                    part.call(loop)
                entry.pass_on(entry.call_symbol(self.add_caller(part.finish()), entry.addresses))
        return entry.finish()

    def add_caller(self, procedure: Procedure, name: str = "") -> str:
        """Define a function that calls loops: exported if it has a name. Returns its symbol."""
        symbol = name or f"part{len(self.procedures)}"
        self.procedures[symbol] = procedure
        if name:
            self.exported.append(name)
        return symbol

    def text(self) -> str:
        """The module's LLVM IR. Link `libraries` into it."""
        return print_llvm(self.procedures, self.exported, self.target)


class Caller(Function):
    """A function of one address, `base`, that calls loops. A subclass says where things are."""

    def __init__(self, program: Program) -> None:
        super().__init__(program.target)
        self.program = program
        self.base = self.pointer_parameter()
        self.addresses = [self.base]
        """All its parameters, if a subclass adds to them."""
        self._origin = ""
        self._places: Mapping[Tensor | Loop, Pointer] = {}

    def tensor_start(self, tensor: Tensor) -> Pointer:
        """The first byte of a tensor that is not constant."""
        raise NotImplementedError

    def constants_start(self) -> Pointer:
        """The first byte of the program's constant pool."""
        raise NotImplementedError

    def constant_start(self, tensor: Tensor) -> Pointer:
        """The first byte of a constant tensor."""
        assert tensor.block is not None
        return self.array_start(tensor.block, tensor.offset)

    def array_start(self, array: Array, offset: int = 0) -> Pointer:
        """A byte of read-only data, which by default joins the pool."""
        return self.constants_start() + (self.program.constants.add(array) + offset)

    def scratch_start(self, loop: Loop) -> Pointer:
        """The first byte of a loop's scratch."""
        raise NotImplementedError

    def pointer(self, view: View) -> Pointer:
        if view.is_constant:
            start = self.constant_start(view.tensor)
        else:
            start = self._places.get(view.tensor) or self.tensor_start(view.tensor)
        return (start + view.offset * view.dtype.itemsize).view(view.dtype, aligned=True)

    def constant(self, array: Array | Derived) -> Pointer:
        array = array.array() if isinstance(array, Derived) else array
        return self.array_start(array).view(array.dtype, aligned=True)

    def scratch(self, dtype: DTypeLike, count: int) -> Pointer:
        raise NotImplementedError("a control-flow loop keeps its working values in tensors")

    def fail_with(self, message: str) -> int:
        self.program.failures.append(f"{self._origin}: {message}" if self._origin else message)
        return len(self.program.failures)

    def call(self, loop: Loop) -> None:
        outer, self._origin = self._origin, loop.origin
        if loop.bodies:
            loop.emit(self)
        else:
            status = self.call_step(loop)
            numbers = [self.fail_with(text) for text in self.program.steps[loop].failures]
            if numbers:
                self.leave_if(status != 0, status + (numbers[0] - 1))
        self._origin = outer

    def call_at(self, loop: Loop, places: Mapping[Tensor | Loop, Pointer]) -> None:
        self._places = places
        self.call(loop)
        self._places = {}

    def call_apart(self, write: Callable[[Function, Value], None], argument: Value) -> None:
        inner, checks = _Borrower(self), len(self.program.failures)
        write(inner, inner.parameter(argument.dtype))
        procedure, known = inner.finish(), self.program.borrowers
        if procedure not in known:
            known[procedure] = self.program.add_caller(procedure)
        status = self.call_symbol(known[procedure], [self.base, argument, *inner.borrowed])
        if len(self.program.failures) > checks:
            self.pass_on(status)

    def call_step(self, loop: Loop, *share: Value) -> Value:
        """Call a loop's function and return its own status."""
        step = self.program.steps[loop]
        arguments = [self._argument(loop, source) for source in step.parameters]
        return self.call_symbol(step.symbol, [*arguments, *share])

    def call_symbol(self, symbol: str, arguments: Iterable[Pointer | Value]) -> Value:
        return self.compute(Op.CALL, arguments, np.int32, 1, symbol)

    def pass_on(self, status: Value) -> None:
        self.leave_if(status != 0, status)

    def _argument(self, loop: Loop, source: Parameter) -> Pointer:
        if isinstance(source, Scratch):
            return (self._places.get(loop) or self.scratch_start(loop)) + source.offset
        return self.pointer(source) if isinstance(source, View) else self.constant(source)


class _Borrower(Caller):
    """Takes each address that it needs as a parameter, which its own caller works out."""

    def __init__(self, outer: Caller) -> None:
        super().__init__(outer.program)
        self.borrowed: list[Pointer] = []
        self._outer = outer
        self._known: dict[object, Pointer] = {}

    def tensor_start(self, tensor: Tensor) -> Pointer:
        return self._borrow(tensor, partial(self._outer.tensor_start, tensor))

    def constants_start(self) -> Pointer:
        return self._borrow(None, self._outer.constants_start)

    def scratch_start(self, loop: Loop) -> Pointer:
        return self._borrow(loop, partial(self._outer.scratch_start, loop))

    def _borrow(self, key: object, find: Callable[[], Pointer]) -> Pointer:
        if key not in self._known:
            self.borrowed.append(find())
            self._known[key] = self.pointer_parameter()
        return self._known[key]

"""The native function that a loop writes itself into, as LLVM IR.

Python runs once, when the code is written: its `for` unrolls and its `if` specialises. What happens
at run time goes through `range`, `blocks`, `when` and `variable`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, overload

import numpy as np
from numpy.typing import DTypeLike

from microinterp.kernels.codegen.pointer import Pointer, Variable
from microinterp.kernels.codegen.target import Target
from microinterp.kernels.codegen.value import Operand, Value, llvm_number, llvm_type
from microinterp.schema import Array

if TYPE_CHECKING:
    from microinterp.kernels.loops.loop import Loop
    from microinterp.kernels.loops.view import View

WORTH_SHARING = 1000
"""The cycles from which a step is divided. It is low, since each step that one core does alone
makes its data cross between the cores' caches twice."""


class Scratch(NamedTuple):
    """A place in the memory that a function has to itself for one call."""

    offset: int


class Function:
    """One function under construction. It returns 0, or the number of the check that failed.

    Every address is a parameter, so layers that differ only in their data share their code.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self.parameters: list[View | Array | Scratch] = []
        self.scratch_bytes = 0
        self.overlaps: list[tuple[View, View, int | None]] = []
        self.failures: list[str] = []
        """The message of each run-time check; the first has status 1."""
        self.shared_items = 0
        """How many items `share` offers to other threads."""
        self.declarations: set[str] = set()
        self.libraries: set[str] = set()
        """The IR of whole modules that this function calls into."""
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._names = 0
        self._sources: dict[object, Pointer] = {}

    # Memory

    def pointer(self, view: "View") -> Pointer:
        """The address of a view's first element."""
        if view not in self._sources:
            self._sources[view] = self.address(view, view.dtype)
        return self._sources[view]

    def constant(self, array: Array) -> Pointer:
        """The address of read-only data, such as packed weights, aligned for any vector."""
        if id(array) not in self._sources:
            self._sources[id(array)] = self.address(array, array.dtype)
        return self._sources[id(array)]

    def scratch(self, dtype: DTypeLike, count: int) -> Pointer:
        """Uninitialised working memory, aligned for any vector and private to the thread."""
        offset = -(-self.scratch_bytes // self.target.alignment) * self.target.alignment
        self.scratch_bytes = offset + count * np.dtype(dtype).itemsize
        return self.address(Scratch(offset), dtype)

    def may_overlap(self, output: "View", source: "View", lead: int | None) -> None:
        """Let a device's plan start `output` at least `lead` bytes below a `source` that dies here.

        With no `lead`, the two may start at one address.
        """
        self.overlaps.append((output, source, lead))

    def address(self, source: "View | Array | Scratch", dtype: DTypeLike) -> Pointer:
        self.parameters.append(source)
        return Pointer(self, f"%p{len(self.parameters) - 1}", np.dtype(dtype))

    # Values

    def value(self, x: Operand, dtype: DTypeLike | None = None, lanes: int = 1) -> Value:
        """A number, a short array (one element a lane) or a value, as a value of this type.

        A scalar is repeated to fill `lanes`.
        """
        if isinstance(x, Value):
            value = x if dtype is None else x.astype(dtype)
            return value.splat(lanes) if value.lanes == 1 else value
        array = np.asarray(x)
        kind = array.dtype if dtype is None else np.dtype(dtype)
        element = llvm_type(kind)
        if array.size > 1:
            numbers = ", ".join(f"{element} {llvm_number(n, kind)}" for n in array.ravel().tolist())
            return Value(self, f"<{numbers}>", kind, array.size)
        number = llvm_number(array.item(), kind)
        return Value(self, number if lanes == 1 else f"splat ({element} {number})", kind, lanes)

    def variable(
        self, initial: Operand, dtype: DTypeLike | None = None, lanes: int = 1
    ) -> Variable:
        """Something to assign at run time, through its `value`."""
        start = initial if isinstance(initial, Pointer) else self.value(initial, dtype, lanes)
        return Variable(self, start)

    # Control flow

    def range(self, start: Operand, stop: Operand = None, step: int = 1) -> Iterator[Operand]:
        """A run-time loop that counts up. Do not `break` out of it.

        Where the bounds are numbers that give a single pass, the index is a number too.
        """
        if stop is None:
            start, stop = 0, start
        is_known = not (isinstance(start, Value) or isinstance(stop, Value))
        if is_known and stop - start <= step:
            yield from range(start, stop, step)
            return
        counter = self.variable(start, self.target.index_type)
        with self.repeat(lambda: counter.value < self.value(stop, self.target.index_type)):
            index = counter.value
            yield index
            counter.value = self.emit(f"add nsw {index}, {step}", index.dtype)

    def blocks(self, total: int, size: int) -> Iterator[tuple[Operand, int]]:
        """Cover `total` items: (start, size) in a run-time loop, then (start, the remainder)."""
        whole = total - total % size
        for start in self.range(0, whole, size):
            yield start, size
        if whole < total:
            yield whole, total - whole

    def share(self, items: int, cycles: float) -> Iterator[Operand]:
        """Like `range(items)`, for independent items that threads may divide among them.

        A function has one such loop at most, outermost, and writes its outputs only inside it.
        `cycles` estimates the cost of all the items together.
        """
        if self.target.threads == 1 or items < 2 or cycles < WORTH_SHARING:
            return self.range(items)
        self.shared_items = items
        first, last = (Value(self, name, self.target.index_type) for name in ("%first", "%last"))
        return self.range(first, last)

    def share_blocks(self, total: int, size: int, cycles: float) -> Iterator[tuple[Operand, int]]:
        """`blocks`, divided among threads as by `share`."""
        whole, rest = divmod(total, size)
        if self.target.threads == 1 or not whole:
            yield from self.blocks(total, size)
            return
        for block in self.share(whole + bool(rest), cycles):
            with self.when(block < whole):
                yield block * size, size
            if rest:
                with self.when(block == whole):
                    yield whole * size, rest

    @contextmanager
    def when(self, condition: Operand) -> Iterator[None]:
        """Run the block if a scalar condition holds. Results leave it through variables."""
        then, after = self._label(), self._label()
        self.do(f"br {self.value(condition, bool)}, label %{then}, label %{after}\n{then}:")
        yield
        self.do(f"br label %{after}\n{after}:")

    @contextmanager
    def repeat(self, condition: Callable[[], Operand]) -> Iterator[None]:
        """Run the block for as long as `condition()` holds."""
        test, body, after = self._label(), self._label(), self._label()
        self.do(f"br label %{test}\n{test}:")
        self.do(f"br {self.value(condition(), bool)}, label %{body}, label %{after}\n{body}:")
        yield
        self.do(f"br label %{test}\n{after}:")

    def require(self, condition: Value, message: str) -> None:
        """End the inference with `message` unless the condition holds in every lane."""
        if condition.lanes > 1:
            name = f"llvm.vector.reduce.and.{condition.suffix}"
            condition = self.intrinsic(name, self.value(True, bool), condition)
        self.leave_if(~condition, self.fail_with(message))

    def fail_with(self, message: str) -> int:
        """The status that stands for a message."""
        self.failures.append(message)
        return len(self.failures)

    def leave_if(self, condition: Value, status: Operand) -> None:
        with self.when(condition):
            self.do(f"ret {self.value(status, np.int32)}\n{self._label()}:")

    def call(self, loop: "Loop") -> None:
        """Run another loop here. Only control-flow loops, which have `bodies`, can."""
        raise NotImplementedError

    # Raw instructions, for primitives

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def assign(self, expression: str, at_entry: bool = False) -> str:
        self._names += 1
        (self._entry if at_entry else self._lines).append(f"%v{self._names} = {expression}")
        return f"%v{self._names}"

    def emit(self, expression: str, dtype: DTypeLike, lanes: int = 1) -> Value:
        return Value(self, self.assign(expression), np.dtype(dtype), lanes)

    @overload
    def intrinsic(self, name: str, like: Value, *arguments: Value | Pointer) -> Value: ...
    @overload
    def intrinsic(self, name: str, like: None, *arguments: Value | Pointer) -> None: ...
    def intrinsic(self, name: str, like: Value | None, *arguments: Value | Pointer) -> Value | None:
        """Call an LLVM intrinsic or a C function whose result has the type of `like`."""
        result = "void" if like is None else like.type
        types = ", ".join("ptr" if isinstance(x, Pointer) else x.type for x in arguments)
        self.declarations.add(f"declare {result} @{name}({types})")
        call = f"call {result} @{name}({', '.join(map(str, arguments))})"
        if like is None:
            self.do(call)
            return None
        return self.emit(call, like.dtype, like.lanes)

    def body(self) -> str:
        """The IR between the function's braces."""
        return "\n".join([*self._entry, *self._lines, "ret i32 0"])

    def definition(self, name: str, parameters: str, linkage: str = "internal") -> str:
        """The whole function, as IR."""
        width = f'"min-legal-vector-width"="{8 * self.target.vector_bytes}"'
        head = f"define {linkage} i32 @{name}({parameters}) noinline nounwind {width}"
        return f"{head} {{\n{self.body()}\n}}"

    def _label(self) -> str:
        self._names += 1
        return f"b{self._names}"

"""The native function that a loop writes itself into, as typed instructions.

Python runs once, when the code is written: its `for` unrolls and its `if` specialises. What happens
at run time goes through `range`, `blocks`, `when` and `variable`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias, overload

import numpy as np
from numpy.typing import DTypeLike

from microinterp.kernels.codegen.derived import Derived
from microinterp.kernels.codegen.ir import ADDRESS, Instruction, Op, Procedure, Ref
from microinterp.kernels.codegen.isa import INSTRUCTION_SETS
from microinterp.kernels.codegen.pointer import Pointer, Variable
from microinterp.kernels.codegen.target import Target
from microinterp.kernels.codegen.value import Operand, Value
from microinterp.memory.sizes import aligned
from microinterp.schema import Array

if TYPE_CHECKING:
    from microinterp.kernels.loops.loop import Loop
    from microinterp.kernels.loops.view import View
    from microinterp.memory import Tensor

WORTH_SHARING = 1000
"""The cycles from which a step is divided. It is low, since each step that one core does alone
makes its data cross between the cores' caches twice."""


Remember: TypeAlias = Callable[[str, Callable[[], bytes]], bytes]
"""A cache: gives what was made under a key before, or else makes it."""


class Scratch(NamedTuple):
    """A place in the memory that a function has to itself for one call."""

    offset: int


Parameter: TypeAlias = "View | Array | Derived | Scratch"
"""What a function is given the address of."""


class Function:
    """One function under construction. It returns 0, or the number of the check that failed.

    Every address is a parameter, so layers that differ only in their data share their code.
    """

    def __init__(self, target: Target, remember: Remember = lambda _, make: make()) -> None:
        self.remember = remember
        self.target, self.isa = target, INSTRUCTION_SETS[target.isa]
        self.parameters: list[Parameter] = []
        self.scratch_bytes = 0
        self.failures: list[str] = []
        """The message of each run-time check; the first has status 1."""
        self.shared_items = 0
        """How many items `share` offers to other threads."""
        self.libraries: set[str] = set()
        """The IR of whole modules that this function calls into."""
        self._formals: list[Ref] = []
        self._read_only: set[Ref] = set()
        self._bounds: list[Ref] = []
        self._block: list[Instruction] = []
        self._names = 0
        self._sources: dict[object, Pointer] = {}
        self._part: Mapping[View | Tensor, Pointer] = {}

    # Memory

    def pointer(self, view: "View") -> Pointer:
        """The address of a view's first element."""
        if self._part:
            return self._part.get(view) or self._part[view.tensor] + view.offset
        if view not in self._sources:
            self._sources[view] = self.address(view, view.dtype)
        return self._sources[view]

    def constant(self, array: Array | Derived) -> Pointer:
        """The address of read-only data, such as packed weights, aligned for any vector."""
        key: object = array
        if isinstance(array, np.ndarray):
            key = array.ctypes.data, array.dtype, array.shape, array.strides
        if key not in self._sources:
            self._sources[key] = self.address(array, array.dtype)
        return self._sources[key]

    def scratch(self, dtype: DTypeLike, count: int) -> Pointer:
        """Uninitialised working memory, aligned for any vector and private to the thread."""
        offset = aligned(self.scratch_bytes, self.target.alignment)
        self.scratch_bytes = offset + count * np.dtype(dtype).itemsize
        return self.address(Scratch(offset), dtype)

    def address(self, source: Parameter, dtype: DTypeLike) -> Pointer:
        self.parameters.append(source)
        pointer = self.pointer_parameter(dtype)
        # Only constants are sure to stand apart: the planner overlaps outputs with inputs.
        if isinstance(source, np.ndarray | Derived) or getattr(source, "is_constant", False):
            self._read_only.add(pointer.ref)
        return pointer

    def parameter(self, dtype: DTypeLike) -> Value:
        """A further parameter, for a function that is no loop's."""
        self._formals.append(Ref(f"p{len(self._formals)}", np.dtype(dtype)))
        return Value(self, self._formals[-1])

    def pointer_parameter(self, dtype: DTypeLike = np.uint8) -> Pointer:
        return Pointer(self, self.parameter(ADDRESS).ref, np.dtype(dtype))

    def local(self, dtype: DTypeLike, count: int = 1) -> Pointer:
        """A few uninitialised elements on the stack."""
        place = self.compute(Op.LOCAL, [], ADDRESS, 1, (np.dtype(dtype), count))
        return Pointer(self, place.ref, np.dtype(dtype))

    def symbol(self, name: str) -> Pointer:
        """The address of a function or of data in the same module."""
        return Pointer(self, self.compute(Op.SYMBOL, [], ADDRESS, 1, name).ref, np.dtype(np.uint8))

    # Values

    def value(self, x: Operand, dtype: DTypeLike | None = None, lanes: int = 1) -> Value:
        """A number, a short array (one element a lane) or a value, as a value of this type.

        A scalar is repeated to fill `lanes`.
        """
        if isinstance(x, Value):
            value = x if dtype is None else x.astype(dtype)
            return value.splat(lanes) if value.lanes == 1 else value
        numbers = np.asarray(x)
        if dtype is not None and numbers.dtype != dtype:
            with np.errstate(all="ignore"):
                numbers = numbers.astype(dtype)
        lanes = lanes if numbers.size == 1 else numbers.size
        return Value(self, Ref(numbers.tobytes(), numbers.dtype, lanes))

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
            counter.value = self.compute(
                Op.INCREMENT, [index, self.value(step, index.dtype)], index.dtype
            )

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
        if self.target.threads == 1 or self._part or items < 2 or cycles < WORTH_SHARING:
            return self.range(items)
        self.shared_items = items
        self._bounds = [Ref(name, self.target.index_type) for name in ("first", "last")]
        first, last = (Value(self, bound) for bound in self._bounds)
        return self.range(first, last)

    def share_blocks(self, total: int, size: int, cycles: float) -> Iterator[tuple[Operand, int]]:
        """`blocks`, divided among threads as by `share`."""
        whole, rest = divmod(total, size)
        if self.target.threads == 1 or self._part or not whole:
            yield from self.blocks(total, size)
            return
        for block in self.share(whole + bool(rest), cycles):
            with self.when(block < whole):
                yield block * size, size
            if rest:
                with self.when(block == whole):
                    yield whole * size, rest

    @contextmanager
    def as_part(self, places: "Mapping[View | Tensor, Pointer]") -> Iterator[None]:
        """For another loop to `emit` within this one. It shares no work, and has these operands."""
        self._part = places
        yield
        self._part = {}

    @contextmanager
    def when(self, condition: Operand) -> Iterator[None]:
        """Run the block if a scalar condition holds. Results leave it through variables."""
        flag = self.value(condition, bool).ref
        with self._nested() as block:
            yield
        self._block.append(Instruction(Op.IF, None, (flag,), None, (tuple(block),)))

    @contextmanager
    def repeat(self, condition: Callable[[], Operand]) -> Iterator[None]:
        """Run the block for as long as `condition()` holds."""
        with self._nested() as test:
            flag = self.value(condition(), bool).ref
        with self._nested() as body:
            yield
        self._block.append(Instruction(Op.WHILE, None, (flag,), None, (tuple(test), tuple(body))))

    @contextmanager
    def label(self, name: str) -> Iterator[None]:
        """A block to jump to, in code that has no structure."""
        with self._nested() as block:
            yield
        self._block.append(Instruction(Op.LABEL, None, (), name, (tuple(block),)))

    def require(self, condition: Value, message: str) -> None:
        """End the inference with `message` unless the condition holds in every lane."""
        condition = condition.astype(bool)
        if condition.lanes > 1:
            condition = self.isa.all_lanes(condition)
        self.leave_if(~condition, self.fail_with(message))

    def fail_with(self, message: str) -> int:
        """The status that stands for a message."""
        self.failures.append(message)
        return len(self.failures)

    def leave_if(self, condition: Value, status: Operand) -> None:
        with self.when(condition):
            self.do(Op.RETURN, [self.value(status, np.int32)])

    def call(self, loop: "Loop") -> None:
        """Run another loop here. Only control-flow loops, which have `bodies`, can."""
        raise NotImplementedError

    def call_at(self, loop: "Loop", places: "Mapping[Tensor | Loop, Pointer]") -> None:
        """`call`, given where some tensors start, and perhaps where the loop's scratch does."""
        raise NotImplementedError

    def call_apart(self, write: "Callable[[Function, Value], None]", argument: Value) -> None:
        """Call a function of one argument, which `write` fills in as it might this one."""
        raise NotImplementedError

    # Raw instructions, for primitives

    def do(self, op: Op, operands: Iterable[Value | Pointer], detail: object = None) -> None:
        self._block.append(Instruction(op, None, tuple([x.ref for x in operands]), detail))

    def compute(
        self,
        op: Op,
        operands: Iterable[Value | Pointer],
        dtype: DTypeLike,
        lanes: int = 1,
        detail: object = None,
    ) -> Value:
        self._names += 1
        result = Ref(f"v{self._names}", np.dtype(dtype), lanes)
        self._block.append(Instruction(op, result, tuple([x.ref for x in operands]), detail))
        return Value(self, result)

    @overload
    def intrinsic(self, name: str, like: Value, *arguments: Value | Pointer) -> Value: ...
    @overload
    def intrinsic(self, name: str, like: None, *arguments: Value | Pointer) -> None: ...
    def intrinsic(self, name: str, like: Value | None, *arguments: Value | Pointer) -> Value | None:
        """Call an LLVM intrinsic or a C function whose result has the type of `like`."""
        if like is None:
            self.do(Op.CALL, arguments, name)
            return None
        return self.compute(Op.CALL, arguments, like.dtype, like.lanes, name)

    def abridge(
        self,
        formula: Callable[..., Operand],
        plain: Callable[..., Operand],
        length: int,
        *operands: Operand,
    ) -> Operand:
        """`formula(*operands)`: a form of `plain` of about `length` instructions, slow to find."""
        return formula(*operands)

    def skips(self, layout: object) -> bool:
        """Whether to leave out code that is like its neighbours but for `layout`. A sketch does."""
        return False

    def finish(self, result: Value | Literal[0] | None = 0) -> Procedure:
        """The whole function, which returns `result` from its end: by default, success."""
        results = [] if result is None else [self.value(result, getattr(result, "dtype", "i4"))]
        end = Instruction(Op.RETURN, None, tuple(x.ref for x in results))
        parameters = (*self._formals, *self._bounds)
        return Procedure(parameters, (*self._block, end), frozenset(self._read_only))

    @contextmanager
    def _nested(self) -> Iterator[list[Instruction]]:
        outer, self._block = self._block, []
        yield self._block
        self._block = outer

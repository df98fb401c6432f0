"""What the loops that combine many elements into one have in common."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from microinterp.kernels.codegen import (
    Function,
    Operand,
    Target,
    Value,
    Variable,
    concatenate,
    fold,
)
from microinterp.schema import DType

_SKIPPING_NAN: dict[Any, np.ufunc] = {np.maximum: np.fmax, np.minimum: np.fmin}


def unchanged(x: Operand) -> Operand:
    return x


class Reducer(NamedTuple):
    """A total starts as `identity`, which has its type, and grows by `combine(term(x), total)`.

    A ufunc may take the terms in any order, and any other function gets them in row-major order.
    A maximum or minimum skips NaN.
    """

    combine: Callable[[Operand, Operand], Operand]
    identity: np.generic
    term: Callable[[Operand], Operand] = unchanged

    @classmethod
    def sum(cls, dtype: DType, count: int) -> "Reducer":
        """Addition in the narrowest type that holds a sum of `count` values."""
        if dtype.kind == "f":
            return cls(np.add, np.float32(0))
        bound = count << 8 * dtype.itemsize - (dtype.kind == "i")
        total = np.int16 if bound < 1 << 15 else np.int32 if bound < 1 << 31 else np.int64
        return cls(np.add, total(0))

    @classmethod
    def extreme(cls, dtype: DType, greatest: bool = True) -> "Reducer":
        """The maximum or the minimum."""
        if dtype.kind == "b":
            return cls(np.logical_or if greatest else np.logical_and, np.bool_(not greatest))
        limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        if greatest:
            return cls(np.maximum, dtype.type(limits.min))
        return cls(np.minimum, dtype.type(limits.max))

    @property
    def dtype(self) -> DType:
        return self.identity.dtype

    @property
    def ufunc(self) -> Any:
        """`combine` for arrays."""
        return _SKIPPING_NAN.get(self.combine, self.combine)

    @property
    def is_ordered(self) -> bool:
        return not isinstance(self.combine, np.ufunc)

    def lanes(self, target: Target) -> int:
        """How many totals a register holds."""
        return max(target.vector_bytes // self.dtype.itemsize, 1)

    def terms(self, x: Operand) -> Operand:
        return self.term(x).astype(self.dtype, copy=False)

    def start(self, code: Function, lanes: int) -> Variable:
        """At least so many totals. LLVM would carry any count but 2^n through a loop one by one."""
        return code.variable(self.identity, None, ceil_power(lanes))

    def include(self, total: Value, terms: Value) -> Operand:
        """A vector of totals with terms added to its first lanes."""
        if terms.lanes < total.lanes:
            is_term = total.code.value(np.arange(total.lanes) < terms.lanes)
            terms = np.where(is_term, terms.resized(total.lanes), self.identity)  # type: ignore[assignment]
        return self.combine(terms, total)

    def fold_each(self, parts: Sequence[Value]) -> Value:
        """The total of each of 2^n vectors of 2^m lanes, folded together to keep lanes busy."""
        if len(parts) == 1:
            return fold(self.combine, parts[0])
        for _ in range(parts[0].lanes.bit_length() - 1):
            pairs = [concatenate(parts[at : at + 2]) for at in range(0, len(parts), 2)]
            parts = [self.combine(pair[0::2], pair[1::2]) for pair in pairs]
        return concatenate(parts)


def floor_power(count: int) -> int:
    """The greatest power of two up to a positive count."""
    return 1 << count.bit_length() - 1


def ceil_power(count: int) -> int:
    """The least power of two that reaches a positive count."""
    return 1 << (count - 1).bit_length()


class Tiles(NamedTuple):
    """Equal runs that cover `total` items. The last overlaps its neighbour, so one body serves all.

    That suits work whose results do not overwrite its operands.
    """

    total: int
    size: int

    @classmethod
    def of(cls, target: Target, total: int, lanes: int, registers: int = 4) -> "Tiles":
        """The runs that take the fewest steps, each in up to so many registers of `lanes`."""
        if not target.vector_bytes:
            return cls(total, 1)
        sizes = [floor_power(min(total, lanes)), *range(lanes, registers * lanes + 1, lanes)]
        if target.avx512 and total <= registers * lanes:
            sizes.append(total)
        options = (cls(total, size) for size in sizes if size <= total)
        return min(options, key=lambda tiles: tiles.number * (-(-tiles.size // lanes) + 0.5))

    @property
    def number(self) -> int:
        return -(-self.total // self.size)

    def start(self, index: Operand) -> Operand:
        first, last = index * self.size, self.total - self.size
        if not isinstance(index, Value):
            return min(first, last)
        return np.minimum(first, last) if self.total % self.size else first

    def starts(self, code: Function) -> Iterator[Operand]:
        return map(self.start, code.range(self.number))


def grid(code: Function, extents: Sequence[int], cycles: float = 0) -> Iterator[list[Operand]]:
    """Nested run-time loops. Given their cost, threads share the outermost that repeats."""
    if not extents:
        yield []
        return
    extent, *inner = extents
    for index in code.share(extent, cycles):
        for others in grid(code, inner, cycles if extent == 1 else 0):
            yield [index, *others]


def offset(indices: Sequence[Operand], strides: Sequence[int]) -> Operand:
    """Where the indices of the leading axes point."""
    return sum(index * stride for index, stride in zip(indices, strides, strict=False))


def unrolled(code: Function, total: int, size: int, times: int) -> Iterator[tuple[Operand, int]]:
    """`code.blocks`, with so many blocks in each pass of the run-time loop."""
    for start, count in code.blocks(total, size * times):
        for first in range(0, count, size):
            yield start + first, min(size, count - first)

"""Addresses in generated code, and the loads and stores through them."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from microinterp.kernels.codegen.value import Operand, Value, concatenate, llvm_type
from microinterp.schema import DType

if TYPE_CHECKING:
    from microinterp.kernels.codegen.function import Function


class Pointer:
    """The address of a run of `dtype` elements. Indices count elements, and nothing checks them.

    Accesses assume that the address is a multiple of `alignment`, and no more.
    """

    __slots__ = ("alignment", "code", "dtype", "name")

    def __init__(self, code: "Function", name: str, dtype: DType, alignment: int = 0) -> None:
        self.code, self.name, self.dtype = code, name, dtype
        self.alignment = min(alignment or dtype.itemsize, dtype.itemsize)

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def __add__(self, index: Operand) -> "Pointer":
        if not isinstance(index, Value) and index == 0:
            return self
        step = self.code.value(index, self.code.target.index_type)
        name = self.code.assign(f"getelementptr i{8 * self.dtype.itemsize}, {self}, {step}")
        return Pointer(self.code, name, self.dtype, self.alignment)

    def view(self, dtype: DTypeLike, aligned: bool = False) -> "Pointer":
        """The same address as another type. `aligned` promises that it suits that type."""
        return Pointer(self.code, self.name, np.dtype(dtype), 0 if aligned else self.alignment)

    def __getitem__(self, index: Operand) -> Value:
        return self.load(index, 1)

    def __setitem__(self, index: Operand, value: Operand) -> None:
        self.store(index, value)

    def load(self, index: Operand, lanes: int, count: int | None = None) -> Value:
        """Read `lanes` elements. Given a `count`, only so many are read and the rest are zero."""
        if self.dtype.kind == "b":
            return self.view(np.uint8).load(index, lanes, count).astype(bool)
        count = lanes if count is None else count
        address, blank = self + index, self.code.value(0, self.dtype, count)
        if not self._masks(count):
            load = f"load {blank.type}, {address}, align {self.alignment}"
            return self.code.emit(load, self.dtype, count).resized(lanes)
        mask = self._mask(count)
        blank = self.code.value(0, self.dtype, mask.lanes)
        name = f"llvm.masked.load.{blank.suffix}.p0"
        return self.code.intrinsic(name, blank, address, mask, blank).resized(lanes)

    def store(self, index: Operand, value: Operand, count: int | None = None) -> None:
        """Write a value's lanes, or its first `count`, converted to this pointer's type."""
        value = self.code.value(value, self.dtype)
        if self.dtype.kind == "b":
            value = value.astype(np.uint8)
        count = value.lanes if count is None else count
        address = self + index
        if self._masks(count):
            mask = self._mask(count)
            value = value.resized(mask.lanes)
            self.code.intrinsic(f"llvm.masked.store.{value.suffix}.p0", None, value, address, mask)
        else:
            self.code.do(f"store {value[:count]}, {address}, align {self.alignment}")

    def load_here(self, index: Operand, lanes: int = 1) -> Value:
        """A load that LLVM must leave where it stands.

        Left free, it merges and hoists the loads of a tile until the sums spill out of registers.
        """
        kind = llvm_type(self.dtype, lanes)
        load = f"load volatile {kind}, {self + index}, align {self.alignment}"
        return self.code.emit(load, self.dtype, lanes)

    def gather(self, indices: Value) -> Value:
        """Read one element for each lane of `indices`."""
        return concatenate([self[indices[lane]] for lane in range(indices.lanes)])

    def copy_from(self, source: "Pointer", count: Operand) -> None:
        """Copy `count` elements from memory that does not overlap."""
        size = self.code.value(count * self.dtype.itemsize, self.code.target.index_type)
        name = f"llvm.memcpy.p0.p0.{size.suffix}"
        self.code.intrinsic(name, None, self, source, size, self.code.value(False, bool))

    def _masks(self, count: int) -> bool:
        """Whether a masked access beats the pieces that LLVM cuts an odd count into."""
        return self.code.target.avx512 and count.bit_count() > 1

    def _mask(self, count: int) -> Value:
        lanes = max(1 << count.bit_length(), 16 // self.dtype.itemsize)
        return self.code.value(np.arange(lanes) < count)


class Variable:
    """A value or pointer that changes across iterations or branches; it ends up in a register."""

    def __init__(self, code: "Function", initial: Value | Pointer) -> None:
        self._code, self._like = code, initial
        self._type = initial.type if isinstance(initial, Value) else "ptr"
        self._slot = code.assign(f"alloca {self._type}", at_entry=True)
        self.value = initial

    @property
    def value(self) -> Operand:
        name, like = self._code.assign(f"load {self._type}, ptr {self._slot}"), self._like
        if isinstance(like, Pointer):
            return Pointer(self._code, name, like.dtype, like.alignment)
        return Value(self._code, name, like.dtype, like.lanes)

    @value.setter
    def value(self, new: Operand) -> None:
        if isinstance(self._like, Value):
            new = self._code.value(new, self._like.dtype, self._like.lanes)
        self._code.do(f"store {new}, ptr {self._slot}")

"""A tensor: its type, shape and quantisation, and the bytes that a memory manager gives it."""

import math
import weakref
from collections.abc import Callable, Iterable
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from microinterp.schema import Array, ConfigureError, DType, ExecutionError, Quantization, Shape
from microinterp.schema.packing import BlockScales, Packed


class Tensor:
    """An operand of a kernel. Tensors are equal only to themselves.

    A constant's values are fixed before `configure()`, so kernels may pack or fold them.
    A variable keeps its values from one inference to the next.
    A dynamic tensor gets its shape, and its memory, only while an inference runs.
    """

    blocks: BlockScales | None = None
    """A constant's scales, where it has one for each block of values and no `quantization`."""

    initial: Array | None = None
    """What a variable starts as, where that is not its zero point."""

    looks = 0
    """How often `data` has been asked for, which tells whether some code depends on the values."""

    def __init__(
        self,
        dtype: DTypeLike,
        shape: Iterable[int] = (),
        quantization: Quantization | None = None,
        *,
        name: str = "",
        is_variable: bool = False,
        bounds: tuple[int, int] | None = None,
    ) -> None:
        self.dtype: DType = np.dtype(dtype)
        self.shape: Shape = tuple(map(int, shape))
        self.quantization = quantization
        self.name = name
        self.is_variable = is_variable
        self.bounds = bounds
        """The least and greatest value of a type that is narrower than `dtype`, such as int4."""
        self.is_constant = False
        self.is_dynamic = False
        self.block: Array | None = None
        """The bytes that hold this tensor from `offset` on, perhaps among others."""
        self.offset = 0

    @classmethod
    def holding(
        cls, values: ArrayLike, quantization: Quantization | None = None, *, name: str = ""
    ) -> Self:
        """A tensor that owns a copy of `values`, which may change between executions."""
        array = np.array(values, order="C")
        tensor = cls(array.dtype, array.shape, quantization, name=name)
        tensor.place(array.reshape(-1).view(np.uint8))
        return tensor

    @classmethod
    def constant(
        cls, values: ArrayLike, quantization: Quantization | None = None, *, name: str = ""
    ) -> Self:
        """A tensor whose values never change."""
        array = np.asarray(values)
        tensor = cls(array.dtype, array.shape, quantization, name=name)
        tensor.place(np.require(array.reshape(-1), requirements=["C", "A"]).view(np.uint8))
        tensor.is_constant = True
        return tensor

    def place(self, block: Array | None, offset: int = 0) -> None:
        """Keep the values at `offset` in a flat array of bytes; None takes the memory away."""
        self.block, self.offset = block, offset

    def freeze(self, source: "Tensor") -> None:
        """Become a constant, over the memory of a tensor whose values will not change again."""
        self.shape, self.is_constant = source.shape, True
        self.blocks = source.blocks
        self.place(source.block, source.offset)

    @property
    def data(self) -> Array:
        """The values, as an array over the tensor's own memory."""
        if self.block is None:
            raise ExecutionError(f"tensor {self.name!r} has no memory; allocate it first")
        self.looks += 1
        try:
            return np.ndarray(self.shape, self.dtype, self.block, self.offset)
        except TypeError:
            message = f"tensor {self.name!r} has outgrown its memory; allocate it again"
            raise ExecutionError(message) from None

    def read(self) -> Array:
        """A copy of the values, for a caller."""
        return self.data.copy()

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_quantized(self) -> bool:
        return self.quantization is not None and self.dtype.kind in "iu"

    @property
    def scale(self) -> float:
        """The one scale of a quantised tensor: a float32 value, widened."""
        if self.blocks:
            raise ConfigureError(
                f"tensor {self.name!r} has blockwise scales, which only EMBEDDING_LOOKUP, "
                "DEQUANTIZE and FULLY_CONNECTED on floats take; quantise it per channel"
            )
        if self.quantization is None:
            raise ConfigureError(f"tensor {self.name!r} is {self.dtype} and needs a scale")
        if self.quantization.per_channel:
            count = len(self.quantization.scales)
            raise ConfigureError(f"tensor {self.name!r} needs one scale but has {count}")
        scale = float(self.quantization.scales[0])
        if not 0 < scale < math.inf:
            raise ConfigureError(f"tensor {self.name!r} needs a positive scale but has {scale}")
        return scale

    @property
    def zero_point(self) -> int:
        """The stored value that stands for zero."""
        if self.quantization is None or not self.is_quantized:
            return 0
        return int(self.quantization.zero_points[0])

    def __repr__(self) -> str:
        return f"{self.name!r} ({_type_name(self.dtype)} {list(self.shape)})"


_type_name = cache(str)
"""Kernels spell out their tensors for messages that are seldom needed, and NumPy is slow at it."""


class PackedTensor(Tensor):
    """A constant of a narrow type. Its values are expanded only while something holds them."""

    def __init__(
        self, packed: Packed, quantization: Quantization | None = None, *, name: str = ""
    ) -> None:
        super().__init__(packed.kind.dtype, packed.shape, quantization, name=name)
        self.packed, self.is_constant = packed, True

    @property
    def block(self) -> Array | None:
        owner = self._expanded()
        if owner is None:
            self.block = owner = self.packed.expanded().base
        return None if owner is None else owner.view(np.uint8)

    @block.setter
    def block(self, owner: Array | None) -> None:
        self._expanded: Callable[[], Array | None]
        self._expanded = (lambda: None) if owner is None else weakref.ref(owner)

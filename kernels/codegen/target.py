"""The facts about a processor that loops choose their tiles and primitives from."""

from dataclasses import dataclass

import numpy as np

from microinterp.schema import DType


@dataclass(frozen=True)
class Target:
    """A processor, as LLVM names it."""

    triple: str
    cpu: str = ""
    features: frozenset[str] = frozenset()
    threads: int = 1
    abi: str = ""
    one_lane: bool = False
    """Leave the vector unit alone, so that a host can test what microcontrollers run."""

    @property
    def key(self) -> str:
        """Equal, from one process to the next, for targets that give equal code."""
        return repr({**vars(self), "features": sorted(self.features)})

    def has(self, *features: str) -> bool:
        return self.features.issuperset(features)

    @property
    def is_aarch64(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def avx512(self) -> bool:
        return not self.one_lane and self.has("avx512f", "avx512bw", "avx512vl", "avx512dq")

    @property
    def vector_bytes(self) -> int:
        """The width of a vector register, or 0 on a core that computes one value at a time."""
        if self.one_lane:
            return 0
        if self.is_x86:
            return 64 if self.avx512 else 32 if self.has("avx2") else 16
        return 16 if self.is_aarch64 or self.has("neon") else 0

    @property
    def alignment(self) -> int:
        """The bytes that suit any vector or number."""
        return max(self.vector_bytes, 8)

    @property
    def vector_registers(self) -> int:
        return 32 if self.avx512 or self.is_aarch64 else 16

    @property
    def lanes(self) -> int:
        """How many 32-bit values a register holds."""
        return max(self.vector_bytes // 4, 1)

    @property
    def index_type(self) -> DType:
        """The integer that is as wide as an address."""
        return np.dtype(np.int64 if self.is_x86 or self.is_aarch64 else np.int32)

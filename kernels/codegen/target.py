"""The facts about a processor that loops choose their tiles and primitives from."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from microinterp.schema import DType

_AVX512 = ("avx512f", "avx512bw", "avx512vl", "avx512dq")
_INT8, _UINT8, _INT32, _INT64 = map(np.dtype, ("i1", "u1", "i4", "i8"))
_SCALAR_ABILITIES = {"index_type", "registers", "float_registers", "has_float16"}


def _ability(default: Any) -> Any:
    return field(default=default, init=False, compare=False, repr=False)


@dataclass(frozen=True)
class Target:
    """A processor as LLVM names it, and the abilities that follow from those names."""

    triple: str
    cpu: str = ""
    features: frozenset[str] = frozenset()
    threads: int = 1
    abi: str = ""
    one_lane: bool = False
    """Leave the vector unit alone, so that a host can test what microcontrollers run."""

    shares_weights: bool = False
    """Pack a large matrix alike for any number of rows, so that signatures hold it once."""

    isa: str = _ability("portable")
    """The module under `isa/` that has its instructions."""

    index_type: DType = field(default=_INT32, init=False, compare=False, repr=False)
    """The integer that is as wide as an address."""

    registers: int = _ability(26)
    """How many registers integer arithmetic can use freely."""

    float_registers: int = _ability(26)
    vector_bytes: int = _ability(0)
    """The width of a vector register, or 0 on a core that computes one value at a time."""

    unit_bytes: int = _ability(0)
    """The same for a vector unit that only its own kernels use, and only on aligned bytes."""

    vector_registers: int = _ability(16)
    has_few_vectors: bool = _ability(False)
    """Whether it has about 8 vector registers, no shuffles and no 64-bit lanes."""

    reserved_vectors: int = _ability(0)
    """The vector registers that a tile of sums should leave to the compiler."""

    chains: int = _ability(2)
    """How many independent vectors hide the latency of a long formula."""

    narrowest_permute: int = _ability(4)
    """The bytes of the narrowest lanes that one instruction moves all across a register."""

    quad_type: DType | None = field(default=None, init=False, compare=False, repr=False)
    """The bytes that it multiplies by signed bytes, four to a lane, if it can."""

    has_pair_lanes: bool = _ability(False)
    """Whether it multiplies int16, two to a lane."""

    has_byte_pair_lanes: bool = _ability(False)
    """Whether it multiplies unsigned by signed bytes, two to a lane of int16."""

    has_short_fixed_point: bool = _ability(False)
    """Whether its fixed-point steps work on int16, and so want twice the usual lanes."""

    has_pairs: bool = _ability(False)
    """Whether it multiplies both halves of a word at once. Such cores load unaligned words."""

    has_masks: bool = _ability(False)
    """Whether part of a vector is as cheap to load, compute and store as the whole."""

    has_gather: bool = _ability(False)
    """Whether `gather` is its best way to load a strided vector."""

    has_double_loads: bool = _ability(False)
    """Whether it moves two vectors at once, if no store stands between their loads."""

    has_table_registers: bool = _ability(False)
    """Whether a `lookup` of bytes loads the whole table, which many vectors should then share."""

    has_prefetch: bool = _ability(False)
    """Whether asking for weights ahead of their use pays."""

    cache_ways: int = _ability(0)
    """How many lines that lie 4 KiB apart its nearest cache holds, or 0 if that is not known."""

    has_quick_memcpy: bool = _ability(True)
    """Whether its usual C libraries copy more than a byte at a time."""

    maps_bytes_apart: bool = _ability(False)
    """Whether a map of bytes that fit the cache is quicker alone than at the end of a product."""

    has_float16: bool = _ability(False)
    """Whether it converts float16."""

    has_fpu: bool = _ability(True)
    """Whether it computes in float32 without library routines."""

    is_baseline: bool = _ability(False)
    """Whether it has eight registers, short offsets, and a product that overwrites a factor."""

    is_ram_scarce: bool = _ability(True)
    """Whether to keep scratch small and overlap tensors, at some cost in speed."""

    def __post_init__(self) -> None:
        own = _abilities(self)
        kept = own.keys() & _SCALAR_ABILITIES if self.one_lane else own
        vars(self).update({name: own[name] for name in sorted(kept)})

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
    def is_source(self) -> bool:
        """Whether its code is printed as C, for a compiler that we do not know."""
        return self.triple == "c"

    @property
    def alignment(self) -> int:
        """The bytes that suit any vector or number."""
        return max(self.vector_bytes, self.unit_bytes, 8)

    @property
    def lanes(self) -> int:
        """How many 32-bit values a register holds."""
        return max(self.vector_bytes // 4, 1)

    def free_registers(self, dtype: DType) -> int:
        """How many 32-bit registers arithmetic in this type can use freely."""
        return self.float_registers if dtype.kind == "f" else self.registers


def _abilities(target: Target) -> dict[str, Any]:
    """Where a family of processors departs from the defaults."""
    has = target.has
    if target.is_x86:
        avx512 = has(*_AVX512)
        return {
            "isa": "x86",
            "index_type": _INT64,
            "registers": 14,
            "float_registers": 14,
            "vector_bytes": 64 if avx512 else 32 if has("avx2") else 16,
            "vector_registers": 32 if avx512 else 16,
            "quad_type": _UINT8 if has("avx512vnni" if avx512 else "avxvnni") else None,
            "has_pair_lanes": True,
            "has_byte_pair_lanes": has("avx2"),
            "has_masks": avx512,
            "reserved_vectors": 2 if avx512 else 0,
            "chains": 4 if avx512 else 2,
            "narrowest_permute": 4 if not avx512 else 1 if has("avx512vbmi") else 2,
            "has_prefetch": True,
            "cache_ways": 12 if avx512 else 8,
            "maps_bytes_apart": True,
            "has_float16": has("f16c"),
            "is_ram_scarce": False,
        }
    if target.is_aarch64:
        return {
            "isa": "neon",
            "index_type": _INT64,
            "vector_bytes": 16,
            "vector_registers": 32,
            "quad_type": _INT8 if has("dotprod") else None,
            "has_short_fixed_point": True,
            "has_double_loads": True,
            "has_table_registers": True,
            "has_float16": True,
            "is_ram_scarce": False,
        }
    if target.triple.startswith("thumb"):
        is_small = target.triple.startswith(("thumbv6m", "thumbv8m.base"))
        registers = 8 if is_small else 14
        helium = {"isa": "mve", "vector_bytes": 16, "vector_registers": 8, "has_few_vectors": True}
        helium |= {"has_masks": True, "has_gather": True}
        return {
            "isa": "arm_dsp" if has("dsp") else "arm_baseline" if is_small else "portable",
            "registers": registers,
            "float_registers": registers if is_small or has("soft-float") else 26,
            "has_pairs": has("dsp"),
            "has_fpu": not (is_small or has("soft-float")),
            "is_baseline": is_small,
            **(helium if has("mve") else {}),
        }
    if target.triple.startswith("riscv"):
        return {
            "isa": "riscv",
            "registers": 28,
            "float_registers": 28,
            "has_fpu": has("f"),
            "has_quick_memcpy": False,
        }
    if target.is_source:  # As on Xtensa and Arm, where a tile for RISC-V would spill.
        own = {"isa": "esp32s3", "unit_bytes": 16} if target.cpu == "esp32s3" else {}
        return {"registers": 15, "float_registers": 16, **own}
    return {"vector_bytes": 16, "is_ram_scarce": False} if has("neon") else {}

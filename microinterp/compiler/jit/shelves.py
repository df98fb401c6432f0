"""The packed weights that a model's programs share, in memory and in the cache.

A program keeps the arrays that no earlier one has on a new shelf. A shelf is named by its
contents, so a program that finds a shelf of the name that it knows has found the right bytes.
"""

import hashlib
import json
from functools import cached_property
from weakref import WeakValueDictionary

from microinterp.compiler import cache
from microinterp.compiler.constants import ConstantPool, digest_of_array, split_block
from microinterp.memory.managers import ALIGNMENT
from microinterp.schema import Array

WORTH_SHELVING = 1 << 12
"""Arrays of fewer bytes stay with their program."""

MOST_SHELVES = 64
"""A new program looks on so many of the latest."""

_held: WeakValueDictionary[str, Array] = WeakValueDictionary()


def find_shelf(name: str) -> Array | None:
    block = _held.get(name)
    if block is None and (block := cache.load_block(f"shelf {name}")) is not None:
        _held[name] = block
    return block


class Catalogue:
    """The names of one model's shelves. With a `key`, those of other processes too."""

    def __init__(self, key: str | None) -> None:
        self.key = key and f"shelves {key}"
        self._own: list[str] = []

    def names(self) -> list[str]:
        stored = json.loads((self.key and cache.load(self.key)) or b"[]")
        return list(dict.fromkeys([*self._own, *stored]))[:MOST_SHELVES]

    def add(self, names: list[str]) -> None:
        self._own = names + self.names()
        if self.key:
            cache.store(self.key, json.dumps(self.names()).encode())


class Shelving:
    """Finds places for one program's arrays. Its shelves are numbered in the order of first use."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue, self._new = catalogue, ConstantPool(ALIGNMENT)
        self._used: dict[str | None, int] = {}
        """None stands for the new shelf."""
        self._blocks: dict[str | None, Array] = {}

    @cached_property
    def _places(self) -> dict[str, tuple[str, int]]:
        """The shelf and offset of each array that is already there, by its digest."""
        places: dict[str, tuple[str, int]] = {}
        for name in self._catalogue.names():
            if (block := find_shelf(name)) is not None:
                self._blocks[name] = block
                offsets = json.loads(split_block(block)[1])
                places |= {digest: (name, offset) for digest, offset in offsets.items()}
        return places

    def place(self, array: Array) -> tuple[int, int]:
        """The number of an array's shelf, and its offset there."""
        digest = digest_of_array(array)
        name, offset = self._places.get(digest) or (None, self._new.add(array, digest))
        return self._used.setdefault(name, len(self._used)), offset

    def finish(self) -> list[str]:
        """Store the new shelf, and give the names of all that are in use."""
        index = json.dumps(self._new.offsets).encode()
        new = hashlib.sha256(index).hexdigest()
        if None in self._used:
            _held[new] = self._blocks[None] = block = self._new.drain(index)
            cache.store(f"shelf {new}", block.data)
        if names := [name or new for name in self._used]:
            self._catalogue.add(names)
        return names

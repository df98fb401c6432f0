"""The kernels by their operators' names."""

from collections.abc import Callable, Iterator, MutableMapping
from typing import TypeVar

Class = TypeVar("Class", bound=type)


def is_builtin(kernel: type) -> bool:
    return kernel.__module__.startswith("microinterp.kernels.")


class Registry(MutableMapping[str, Class]):
    """A dictionary that imports the rarer families only when it lacks a name, or is listed."""

    def __init__(self) -> None:
        self.declared: dict[str, Class] = {}
        self.import_the_rest: Callable[[], object] = lambda: None

    def __getitem__(self, name: str) -> Class:
        if name not in self.declared:
            self.import_the_rest()
        return self.declared[name]

    def __setitem__(self, name: str, kernel: Class) -> None:
        self.declared[name] = kernel

    def __delitem__(self, name: str) -> None:
        del self.declared[name]

    def __iter__(self) -> Iterator[str]:
        self.import_the_rest()
        return iter(self.declared)

    def __len__(self) -> int:
        self.import_the_rest()
        return len(self.declared)

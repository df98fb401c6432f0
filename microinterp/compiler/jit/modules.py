"""Compiles a large program in several modules, on another core, while Python writes the rest."""

from collections.abc import Collection
from contextlib import suppress
from threading import Thread
from typing import NamedTuple

from microinterp.compiler import cache
from microinterp.kernels.codegen import Target
from microinterp.kernels.codegen.ir import Procedure, flattened
from microinterp.kernels.codegen.print_llvm import print_llvm

MODULE_INSTRUCTIONS = 3000
"""LLVM takes about a tenth of a second over so many."""


class Module(NamedTuple):
    text: str
    target: Target
    libraries: tuple[str, ...]
    optimizes: bool = True

    @property
    def key(self) -> str:
        return "\n".join([f"{self.target.key} {self.optimizes}", self.text, *self.libraries])

    def compile(self) -> bytes:
        from microinterp.compiler.llvm import translate

        return translate(self.text, self.target, self.libraries, "jit", self.optimizes)


class Modules:
    """Its user must delay forks until `close`. A thread that did so itself could deadlock one."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._procedures: dict[str, Procedure] = {}
        self._libraries: set[str] = set()
        self._instructions = 0
        self._modules: list[Module] = []
        self._objects: dict[Module, bytes] = {}
        self._thread: Thread | None = None
        self._is_closed = False

    def add(self, symbol: str, procedure: Procedure, libraries: Collection[str]) -> None:
        self._procedures[symbol] = procedure
        self._libraries.update(libraries)
        self._instructions += sum(1 for _ in flattened(procedure.body))
        if self._instructions >= MODULE_INSTRUCTIONS:
            self.flush()

    def flush(self) -> None:
        """Start on the functions that have been added."""
        if self._procedures:
            text = print_llvm(self._procedures, self._procedures, self._target)
            self.start(Module(text, self._target, tuple(sorted(self._libraries))))
        self._procedures, self._libraries, self._instructions = {}, set(), 0

    def start(self, module: Module) -> None:
        self._modules.append(module)
        if not cache.holds(module.key):
            with suppress(RuntimeError):  # The process may have no thread to spare.
                (thread := Thread(target=self._compile, args=(module, self._thread))).start()
                self._thread = thread

    def _compile(self, module: Module, earlier: Thread | None) -> None:
        if earlier:
            earlier.join()
        with suppress(Exception):  # `objects` tries again, and raises it where it can be caught.
            if not self._is_closed:
                self._objects[module] = module.compile()

    def objects(self) -> list[bytes]:
        """The object code of each module."""
        if self._thread:
            self._thread.join()
        return [
            cache.remember(module.key, lambda: self._objects.get(module) or module.compile())  # noqa: B023
            for module in self._modules
        ]

    def close(self) -> None:
        """Drop what has not been started, and wait for what has."""
        self._is_closed = True
        if self._thread:
            self._thread.join()

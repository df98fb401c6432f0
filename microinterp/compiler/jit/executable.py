"""Loops compiled for this process, through the disk cache."""

import json
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from io import BytesIO
from typing import NamedTuple

import numpy as np

from microinterp.compiler import cache
from microinterp.compiler.constants import split_block
from microinterp.compiler.forks import delays_forks
from microinterp.compiler.jit.context import Word, call_address
from microinterp.compiler.jit.modules import Module, Modules
from microinterp.compiler.jit.shelves import WORTH_SHELVING, Catalogue, Shelving, find_shelf
from microinterp.compiler.jit.threads import deal
from microinterp.compiler.program import Caller, Program, Progress
from microinterp.kernels.codegen import Pointer, Target, Value
from microinterp.kernels.loops.loop import Loop, walk
from microinterp.kernels.loops.movement.gather_scatter import Take
from microinterp.memory import Tensor
from microinterp.schema import Array, ExecutionError

ENTRY = "microinterp_entry"

WORTH_POLLING = 1 << 22
"""The work that a straight run of calls may do before it is counted towards a check for Ctrl-C."""

WORTH_DEALING = 1 << 27
"""The work from which a step gains more by ending on all cores at once, than by fixed shares."""

WORTH_LENDING = 1 << 18
"""The bytes from which a table is read where it lies, and not from among the constants."""

FEWEST_APART, WORTH_APART = 8, 1 << 17
"""From so many loops, of this mean work, a program is compiled in modules while it is written.

Its calls are then too small a part of its time to repay optimising them, unless they repeat.
"""


class Executable(NamedTuple):
    """All that is needed to run some loops, besides the memory of their tensors."""

    objects: tuple[bytes, ...]
    constants: Array
    scratch_bytes: int
    failures: list[str]
    is_shared: bool
    """Whether any step offers work to other threads."""
    shelves: list[Array]
    """The blocks that follow those of the tensors in its table."""

    @classmethod
    def unpack(cls, block: Array) -> "Executable":
        """From what `packed` gives. Raises `KeyError` if one of its shelves is lost."""
        constants, tail = split_block(block)
        facts, code = tail.split(b"\n", 1)
        scratch_bytes, failures, is_shared, names, sizes = json.loads(facts)
        objects = tuple(map(BytesIO(code).read, sizes))
        shelves = [shelf for shelf in map(find_shelf, names) if shelf is not None]
        if len(shelves) < len(names):
            raise KeyError(names)
        return cls(objects, constants, scratch_bytes, failures, is_shared, shelves)


def work(loop: Loop) -> int:
    """A rough cost of one run, in which a call alone counts for something."""
    return 64 + loop.macs + sum(view.nbytes for view in loop.views)


def blocks_of(loops: Sequence[Loop]) -> dict[int, Array]:
    """The blocks that hold the loops' tensors, by id, in the order of first use."""
    blocks = {}
    for loop in walk(loops):
        for view in loop.views:
            if not view.is_constant:
                block, tensor = view.tensor.block, view.tensor
                if block is None or tensor.offset + view.span.stop > block.size:
                    raise ExecutionError(f"tensor {tensor.name!r} has no memory; allocate it first")
                blocks[id(block)] = block
    return blocks


def tables_of(loops: Sequence[Loop]) -> dict[int, Array]:
    """The blocks of large constants that are only looked up in, such as embeddings, by id."""
    tables = (loop.inputs[0].tensor for loop in walk(loops) if isinstance(loop, Take))
    plain = (table for table in tables if table.is_constant and type(table) is Tensor)
    return {
        id(t.block): t.block for t in plain if t.block is not None and t.nbytes >= WORTH_LENDING
    }


class HostCaller(Caller):
    """Finds everything through the runtime's table."""

    def __init__(self, program: Program, blocks: dict[int, int], shelving: Shelving | None) -> None:
        super().__init__(program)
        self._blocks, self._shelving = blocks, shelving
        self._table = self.base.view(np.int64, aligned=True)
        self._own_scratch: Pointer | None = None
        self._uncounted = 0
        self._depth = 0
        self._is_straight = False
        self._starts: dict[int, Pointer] = {}
        """Those that were read outside any branch. To read each once halves LLVM's work."""

    def tensor_start(self, tensor: Tensor) -> Pointer:
        return self._start(Word.BLOCKS + self._blocks[id(tensor.block)]) + tensor.offset

    def constant_start(self, tensor: Tensor) -> Pointer:
        is_lent = id(tensor.block) in self._blocks
        return self.tensor_start(tensor) if is_lent else super().constant_start(tensor)

    def array_start(self, array: Array, offset: int = 0) -> Pointer:
        if not self._shelving or array.nbytes < WORTH_SHELVING:
            return super().array_start(array, offset)
        shelf, start = self._shelving.place(array)
        return self._start(Word.BLOCKS + len(self._blocks) + shelf) + (start + offset)

    def constants_start(self) -> Pointer:
        return self._start(Word.CONSTANTS)

    def scratch_start(self, loop: Loop) -> Pointer:
        return self._own_scratch or self._start(Word.SCRATCH)

    def call(self, loop: Loop) -> None:
        self._is_straight = not (self._depth or loop.bodies)
        self._depth += 1
        super().call(loop)
        self._depth -= 1
        self._uncounted += work(loop)
        # A step inside control flow may repeat without end, however small it is.
        if self._depth or self._uncounted > WORTH_POLLING:
            self._count_work()

    def call_step(self, loop: Loop, *share: Value) -> Value:
        items = self.program.steps[loop].shared_items
        if share or not items:
            return super().call_step(loop, *share)
        task = HostCaller(self.program, self._blocks, self._shelving)
        task._own_scratch = task.pointer_parameter()
        share = task.parameter(np.int64), task.parameter(np.int64)
        if work(loop) >= WORTH_DEALING:
            status = deal(task._table, items, partial(task.call_step, loop))
            self._table[Word.DEALT] = 0
        else:
            status = task.call_step(loop, *share)
        function = self.symbol(self.program.add_caller(task.finish(status))).as_word()
        count = self.value(items, np.int64)
        return call_address(self._table[Word.DISPATCH], self.base, function, count)

    def _start(self, word: int) -> Pointer:
        start = self._starts.get(word) or Pointer.at(self._table[word])
        if self._is_straight:
            self._starts[word] = start
        return start

    def _count_work(self) -> None:
        left = self._table[Word.WORK_LEFT] - self._uncounted
        self._table[Word.WORK_LEFT], self._uncounted = left, 0
        with self.when(left < 0):
            self.pass_on(call_address(self._table[Word.POLL], self.base))


@delays_forks
def packed(program: Program, objects: Sequence[bytes] = (), shelves: Sequence[str] = ()) -> Array:
    """An executable in one aligned block, constants first. The program is used up."""
    if not objects:
        module = Module(program.text(), program.target, tuple(sorted(program.libraries)))
        objects = [cache.remember(module.key, module.compile)]
    sizes = list(map(len, objects))
    facts = json.dumps([program.scratch_bytes, program.failures, program.is_shared, shelves, sizes])
    program.steps.clear()
    return program.constants.drain(b"".join([facts.encode(), b"\n", *objects]))


def cached_executable(key: str | None) -> Executable | None:
    with suppress(KeyError):
        if key and (block := cache.load_block(key)) is not None:
            return Executable.unpack(block)
    return None


@delays_forks
def compile_loops(
    loops: Sequence[Loop],
    target: Target,
    key: str | None,
    progress: Progress | None,
    catalogue: Catalogue | None,
) -> Executable:
    """With a key, the cache spares even the writing of IR and the packing of weights."""
    if executable := cached_executable(key):
        return executable
    numbers = {block: number for number, block in enumerate(blocks_of(loops) | tables_of(loops))}
    works = list(map(work, walk(loops)))
    is_apart = len(works) >= FEWEST_APART and sum(works) >= WORTH_APART * len(works)
    with closing(Modules(target)) as modules:
        program = Program(loops, target, progress, ship=modules.add if is_apart else None)
        modules.flush()
        shelving = Shelving(catalogue) if catalogue else None
        program.add_entry(ENTRY, loops, lambda: HostCaller(program, numbers, shelving))
        program.steps.clear()  # They hold the packed weights, which are about to be copied.
        if is_apart:
            repeats = any(loop.bodies for loop in loops)
            modules.start(Module(program.text(), target, (), optimizes=repeats))
        shelves = shelving.finish() if shelving else []
        block = packed(program, modules.objects(), shelves)
    if key:
        cache.store(key, block.data)
    if progress:
        progress(1, 1)
    return Executable.unpack(block)

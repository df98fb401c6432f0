"""The engine that runs loops as native code."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from microinterp.compiler import cache
from microinterp.compiler.jit.batch import BatchRunner
from microinterp.compiler.jit.context import Word
from microinterp.compiler.jit.executable import blocks_of, compile_loops, tables_of, work
from microinterp.compiler.jit.image import Image
from microinterp.compiler.jit.instance import Instance
from microinterp.compiler.processor import host_target
from microinterp.compiler.program import Progress
from microinterp.kernels.codegen import Target
from microinterp.kernels.loops.loop import Loop, walk
from microinterp.kernels.loops.numpy.engine import NumpyEngine
from microinterp.memory import Tensor
from microinterp.schema import Array

WORTH_RELEASING_GIL = 1 << 20
"""Less work than this is done before another thread could have used the lock."""

WORTH_THREADS = 1 << 22
"""Less work than this is compiled for one thread, whatever was asked for."""

WORTH_SHARING_COPY = 1 << 19
"""The bytes of an output from which threads help to copy it."""


class NumbaEngine:
    """Compiles each stretch of loops into one native function, kept in the disk cache."""

    def __init__(
        self, threads: int = 1, target: Target | None = None, progress: Progress | None = None
    ) -> None:
        self.target = target or host_target(threads)
        self.progress = progress
        self.held_bytes = 0
        """The memory that what was prepared here has to itself."""
        self._shared: Instance | None = None

    def prepare(self, loops: Sequence[Loop], identity: str | None = None) -> Callable[[], None]:
        stretches = []
        for compiles, stretch, name in _stretches(loops, identity):
            prepare = self._prepare_native if compiles else NumpyEngine().prepare
            stretches.append(prepare(stretch, name))
        if len(stretches) == 1:
            return stretches[0]

        def run() -> None:
            for stretch in stretches:
                stretch()

        return run

    def copier(self, output: Array) -> Callable[[], Array]:
        """Gives copies of an output of what was prepared last."""
        is_large = output.nbytes >= WORTH_SHARING_COPY
        return partial(self._shared.copy, output) if self._shared and is_large else output.copy

    def is_ready(self, loops: Sequence[Loop], identity: str | None) -> bool:
        native = ((s, name) for compiles, s, name in _stretches(loops, identity) if compiles)
        return all(self._is_compiled(*stretch) for stretch in native)

    def prepare_batch(
        self,
        loops: Sequence[Loop],
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        identity: str | None = None,
    ) -> BatchRunner:
        """The loops must all compile and keep no state."""
        return BatchRunner(self._image(loops, identity and f"{identity} 0"), loops, inputs, outputs)

    def _target_and_key(
        self, loops: Sequence[Loop], identity: str | None
    ) -> tuple[Target, str | None]:
        is_brief = sum(map(work, walk(loops))) < WORTH_THREADS
        target = replace(self.target, threads=1) if is_brief else self.target
        return target, identity and f"{target.key} {identity} {cache.plan_key(loops)}"

    def _is_compiled(self, loops: Sequence[Loop], identity: str | None) -> bool:
        key = self._target_and_key(loops, identity)[1]
        return bool(key and cache.holds(key))

    def _image(self, loops: Sequence[Loop], identity: str | None) -> Image:
        return Image.of(compile_loops(loops, *self._target_and_key(loops, identity), self.progress))

    def _prepare_native(self, loops: Sequence[Loop], identity: str | None) -> Callable[[], None]:
        image = self._image(loops, identity)
        blocks = blocks_of(loops) | tables_of(loops)
        instance = Instance(image, blocks.values(), self.target.threads)
        self.held_bytes += image.held_bytes + image.scratch_bytes * self.target.threads
        is_brief = sum(map(work, loops)) < WORTH_RELEASING_GIL
        instance.table[Word.KEEPS_GIL] = is_brief and not any(loop.bodies for loop in loops)
        if image.is_shared:
            self._shared = instance
        return instance.runner()


def _stretches(
    loops: Sequence[Loop], identity: str | None
) -> Iterator[tuple[bool, list[Loop], str | None]]:
    """Each run of loops that all compile or all do not: whether they do, and their identity."""
    runs = groupby(loops, lambda loop: all(member.compiles for member in walk([loop])))
    for number, (compiles, run) in enumerate(runs):
        yield compiles, list(run), identity and f"{identity} {number}"

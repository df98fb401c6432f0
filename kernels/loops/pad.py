"""A copy with a border of one value around it."""

from collections.abc import Callable, Iterator, Sequence

from microinterp.kernels.codegen import Function
from microinterp.kernels.loops.copy import Copy
from microinterp.kernels.loops.loop import Loop
from microinterp.kernels.loops.moves import emit_move
from microinterp.kernels.loops.view import View
from microinterp.memory import Tensor


class Pad(Loop):
    """`target` is `source`, starting `before` indices in along each axis, and `fill` elsewhere.

    A fill that arrives at run time is the second input, and the attribute `fill` is then None.
    """

    def __init__(
        self,
        source: Tensor | View,
        target: Tensor | View,
        before: Sequence[int],
        fill: float | Tensor,
    ) -> None:
        late_fill = [View.of(fill).reshape()] if isinstance(fill, Tensor) else []
        super().__init__([source, *late_fill], [target])
        self.before = tuple(before)
        self.fill = None if isinstance(fill, Tensor) else fill

    def copies(self) -> Iterator[Copy]:
        """The same work as copies: the two borders of each axis, and then the inside."""
        source, inside = self.inputs[0], self.outputs[0]
        fill = self.inputs[1] if self.fill is None else View.constant(self.fill, source.dtype)
        for axis, (before, size) in enumerate(zip(self.before, source.shape, strict=True)):
            after = inside.shape[axis] - before - size
            for border in inside.narrow(axis, 0, before), inside.narrow(axis, before + size, after):
                if border.size:
                    yield Copy(fill, border)
            inside = inside.narrow(axis, before, size)
        yield Copy(source, inside)

    def bind(self) -> Callable[[], None]:
        steps = [copy.bind() for copy in self.copies()]

        def run() -> None:
            for step in steps:
                step()

        return run

    def emit(self, code: Function) -> None:
        for copy in self.copies():
            source, target = copy.views
            emit_move(code, source, target, code.pointer(source), code.pointer(target))

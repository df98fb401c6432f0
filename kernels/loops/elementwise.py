"""A formula applied to each element of strided, broadcast operands. A copy is its simplest case."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from microinterp.kernels.codegen import Function, Operand, Pointer, Value, concatenate
from microinterp.kernels.loops.loop import Loop
from microinterp.kernels.loops.view import View, collapse
from microinterp.memory import Tensor

Formula: TypeAlias = Callable[..., Operand]
"""Takes an operand for each input and returns the output's, or a tuple for several outputs."""


class Map(Loop):
    """outputs = formula(*inputs). Inputs broadcast to the shape that the outputs share.

    The result is converted to the output's type as by `astype`.
    """

    def __init__(
        self, formula: Formula, inputs: Iterable[Tensor | View], *outputs: Tensor | View
    ) -> None:
        shape = outputs[0].shape
        super().__init__((View.of(source).broadcast_to(shape) for source in inputs), outputs)
        self.formula = formula

    def results(self, *operands: Operand) -> tuple[Operand, ...]:
        results = self.formula(*operands)
        return results if isinstance(results, tuple) else (results,)

    def in_place(self) -> Iterator[tuple[View, View]]:
        if len(self.outputs) == 1 and self.outputs[0].is_whole:
            output = self.outputs[0]
            for view in self.inputs:
                sole = all(other == view for other in self.inputs if other.tensor is view.tensor)
                if sole and view.is_whole and view.dtype.itemsize == output.dtype.itemsize:
                    yield output, view

    def run(self, *arrays: Any) -> None:
        count = len(self.inputs)
        for output, result in zip(arrays[count:], self.results(*arrays[:count]), strict=True):
            output[...] = result

    def emit(self, code: Function) -> None:
        if not self.outputs[0].size:
            return
        views = [view if view.shape else view.reshape(1) for view in collapse(*self.views)]
        *outer, length = views[0].shape
        width = max(code.target.vector_bytes // min(view.dtype.itemsize for view in views), 1)
        count = len(self.inputs)
        for rows in nest(code, outer, views, [code.pointer(view) for view in self.views]):
            steps = [(row, view.strides[-1]) for row, view in zip(rows, views, strict=True)]
            for start, lanes in code.blocks(length, width):
                operands = [load_strided(row, start, step, lanes) for row, step in steps[:count]]
                for (row, step), result in zip(steps[count:], self.results(*operands), strict=True):
                    store_strided(row, start, step, code.value(result, row.dtype, lanes))


def nest(
    code: Function, extents: Sequence[int], views: Sequence[View], starts: Sequence[Pointer]
) -> Iterator[Sequence[Pointer]]:
    """Run-time loops over the views' leading axes, giving where each view stands."""

    def descend(axis: int, places: Sequence[Pointer]) -> Iterator[Sequence[Pointer]]:
        if axis == len(extents):
            yield places
            return
        for index in code.range(extents[axis]):
            pairs = zip(places, views, strict=True)
            yield from descend(axis + 1, [at + index * view.strides[axis] for at, view in pairs])

    return descend(0, starts)


def load_strided(row: Pointer, start: Operand, stride: int, lanes: int) -> Value:
    """Elements `start` to `start + lanes` of a row whose elements lie `stride` apart."""
    if stride == 0:
        return row[0].splat(lanes)
    if stride == 1:
        return row.load(start, lanes)
    first = row + start * stride
    return concatenate([first[lane * stride] for lane in range(lanes)])


def store_strided(row: Pointer, start: Operand, stride: int, value: Value) -> None:
    if stride == 1:
        row.store(start, value)
        return
    first = row + start * stride
    for lane in range(value.lanes):
        first[lane * stride] = value[lane]

"""What attention computes, and what its schedules share."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from microinterp.kernels.codegen import Formula, Operand, Pointer, Value, concatenate
from microinterp.kernels.loops.loop import Loop
from microinterp.kernels.loops.reduction.normalize import RowRule
from microinterp.kernels.loops.reduction.reducer import Reducer
from microinterp.kernels.loops.view import View

CLOSED, OPEN = np.float32(-1e30), np.float32(-1e20)
"""A key that is masked down to the first has no weight, beside one that stays above the second."""

PEAK = Reducer.extreme(np.dtype(np.float32))


class WeightedValues(Loop):
    """y = softmax(adjust(scale * queries @ keys.T, *extras)) @ values, in float32.

    The last two axes are [query, depth] of the queries and y, [key, depth] of the keys and values,
    and [query, key] of the extras. All share the leading axes, and take any strides.

    Where `adjust` ends in a mask, `mask(*extras)` gives what that makes of a score of zero.
    Compiled code may leave the keys that it closes unread.
    """

    def __init__(
        self,
        operands: Sequence[View],
        y: View,
        rule: RowRule,
        scale: float,
        adjust: Formula,
        mask: Formula | None,
    ) -> None:
        super().__init__(operands, [y])
        self.rule, self.scale, self.adjust, self.mask = rule, np.float32(scale), adjust, mask

    @property
    def extras(self) -> tuple[View, ...]:
        return self.inputs[3:]

    @property
    def macs(self) -> int:
        queries, keys = self.inputs[:2]
        return keys.shape[-2] * (queries.size + self.outputs[0].size)

    def baseline(self, extras: Sequence[Value]) -> Operand:
        """What becomes of a score of zero."""
        return self.adjust(extras[0].code.value(0, np.float32, extras[0].lanes), *extras)

    def over(self, views: Sequence[View], lead: Sequence[int]) -> Self | None:
        """The same work on views of these elements, if all can take these leading axes."""
        pairs = zip(views, self.views, strict=True)
        tried = (view.try_reshape((*lead, *old.shape[-2:])) for view, old in pairs)
        shaped = tuple(view for view in tried if view is not None)
        if len(shaped) < len(views):
            return None
        return self.replace(inputs=shaped[:-1], outputs=shaped[-1:])

    def run(self, *arrays: Any) -> None:
        (queries, keys, values, *extras, y), rule = arrays, self.rule
        scores = self.adjust((queries * self.scale) @ keys.swapaxes(-1, -2), *extras)
        terms = rule.weight(rule.gap(scores, PEAK.ufunc.reduce(scores, -1, keepdims=True)))
        y[...] = rule.finish(terms @ values, *rule.factors(terms.sum(-1, keepdims=True)))


def load_apart(first: Pointer, stride: int, count: int) -> Value:
    """A vector of elements that lie `stride` apart."""
    if stride == 1:
        return first.load(0, count)
    if stride == 0:
        return first[0].splat(count)
    return concatenate([first[lane * stride] for lane in range(count)])


def store_apart(first: Pointer, stride: int, values: Operand) -> None:
    if stride == 1:
        first.store(0, values)
        return
    for lane in range(values.lanes):
        first[lane * stride] = values[lane]

"""The depthwise loop: each channel is convolved with its own window."""

from collections.abc import Callable

import numpy as np

from microinterp.kernels.codegen import Function
from microinterp.kernels.loops.depthwise_vector import emit_vectors
from microinterp.kernels.loops.scalar_depthwise import ScalarDepthwise
from microinterp.kernels.loops.weighted import Weighted


class Depthwise(Weighted):
    """The weights are [1, channel, row, column, 1]."""

    def bind(self) -> Callable[[], None]:
        x, weights, *extras, y = (view.array() for view in self.views)
        pieces = [(index, y[index], [e[index] for e in extras]) for index in self.array_blocks()]

        def run() -> None:
            taps = np.ascontiguousarray(weights[0, ..., 0].transpose(1, 2, 0))
            taps, patches = self.centred(taps, self.weight_zero), self.windows(x)
            for index, part, operands in pieces:
                sums = np.einsum("nhwijc,ijc->nhwc", patches[index], taps)
                part[...] = self.outputs_of(sums, *operands)

        return run if y.size else lambda: None

    def emit(self, code: Function) -> None:
        if not self.y.size:
            return
        if code.target.vector_bytes:
            emit_vectors(code, self)
        else:
            ScalarDepthwise(code, self).emit()

    def reserve(self, code: Function) -> None:
        if self.y.size and not code.target.vector_bytes:
            ScalarDepthwise(code, self)
        else:
            self.emit(code)

"""The depthwise loop: each channel is convolved with its own window."""

from collections.abc import Callable
from functools import cache, reduce

import numpy as np

from microinterp.kernels.codegen import Function
from microinterp.kernels.loops.depthwise_vector import emit_vectors
from microinterp.kernels.loops.scalar_depthwise import scalar_depthwise
from microinterp.kernels.loops.weighted import Weighted
from microinterp.schema import Array


class Depthwise(Weighted):
    """The weights are [1, channel, row, column, 1]."""

    def bind(self) -> Callable[[], None]:
        x, weights, *extras, y = (view.array() for view in self.views)
        pieces = [(index, y[index], [e[index] for e in extras]) for index in self.array_blocks()]

        def by_taps() -> list[Array]:
            taps = self.centred(weights[0, ..., 0].transpose(1, 2, 0), self.weight_zero)
            if not self._is_narrow:
                return [np.ascontiguousarray(taps)]
            stride = self.columns.stride
            return [np.tile(taps[:, first::stride], y.shape[2]) for first in self._phases]

        read_taps = cache(by_taps) if self.weights.is_constant else by_taps

        def run() -> None:
            windows = self._flat_windows(x) if self._is_narrow else [self.windows(x)]
            phases = list(zip(windows, read_taps(), strict=True))
            for index, part, operands in pieces:
                terms = (np.einsum("nhwijc,ijc->nhwc", w[index], taps) for w, taps in phases)
                part[...] = self.outputs_of(reduce(np.add, terms).reshape(part.shape), *operands)

        return run if y.size else lambda: None

    @property
    def _is_narrow(self) -> bool:
        """Whether NumPy does better with a whole row as its inner loop than with the channels."""
        _, _, width, channels = self.y.shape
        return channels < min(64, 4 * width)

    @property
    def _phases(self) -> range:
        """The first of each set of column taps that lie a stride apart."""
        return range(min(self.columns.stride, self.columns.taps))

    def _flat_windows(self, x: Array) -> list[Array]:
        """`windows` for each phase, with a row of outputs as the channels of one column."""
        rows, columns, image, views = self.rows, self.columns, self.padded(x), []
        batches, height, width, channels = self.y.shape
        for first in self._phases:
            phase = np.ascontiguousarray(image[:, :, first * columns.dilation :: columns.stride])
            batch, down, across, _ = phase.strides
            taps = len(range(first, columns.taps, columns.stride))
            shape = (batches, height, 1, rows.taps, taps, width * channels)
            steps = (down * rows.dilation, across * columns.dilation, phase.itemsize)
            views.append(
                np.ndarray(shape, phase.dtype, phase, 0, (batch, down * rows.stride, 0, *steps))
            )
        return views

    def emit(self, code: Function) -> None:
        if not self.y.size:
            return
        if code.target.vector_bytes:
            emit_vectors(code, self)
        else:
            scalar_depthwise(code, self).emit()

    def reserve(self, code: Function) -> None:
        if self.y.size and not code.target.vector_bytes:
            scalar_depthwise(code, self)
        else:
            self.emit(code)

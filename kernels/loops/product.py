"""The convolution loop. A matrix product is a convolution with a window of one."""

from collections.abc import Callable

import numpy as np

from microinterp.kernels.codegen import Function
from microinterp.kernels.loops.output_stage import Stage
from microinterp.kernels.loops.product_rows import RowProduct
from microinterp.kernels.loops.product_vector import VectorProduct
from microinterp.kernels.loops.product_winograd import WinogradProduct
from microinterp.kernels.loops.scalar_product import ScalarProduct
from microinterp.kernels.loops.view import View
from microinterp.kernels.loops.weighted import Weighted
from microinterp.kernels.loops.window import Slide
from microinterp.schema import Array


class Convolution(Weighted):
    """Every output channel sums over all input channels."""

    def bind(self) -> Callable[[], None]:
        x, weights, *extras, y = (view.array() for view in self.views)
        count, channels, *window = weights.shape
        depth = int(np.prod(window))
        is_pointwise = self.rows.is_identity and self.columns.is_identity
        pieces = [(index, y[index], [e[index] for e in extras]) for index in self.array_blocks()]

        def matrices() -> Array:
            centred = self.centred(weights, self.weight_zero)
            return centred.reshape(count, channels, depth).swapaxes(1, 2)

        fixed = matrices() if self.weights.is_constant else None

        def run() -> None:
            right = matrices() if fixed is None else fixed
            patches = self.centred(x, self.x_zero) if is_pointwise else self.windows(x)
            for index, part, operands in pieces:
                if count == 1:
                    sums = np.dot(patches[index].reshape(part.size // channels, depth), right[0])
                else:
                    sums = patches[index].reshape(len(part), part[0].size // channels, depth)
                    sums = sums @ right[index[0]]
                part[...] = self.outputs_of(sums.reshape(part.shape), *operands)

        return run if y.size else lambda: None

    def emit(self, code: Function) -> None:
        if not self.y.size:
            return
        if not code.target.vector_bytes:
            ScalarProduct(code, self).emit()
        elif RowProduct.suits(self, code.target):
            RowProduct(code, self).emit()
        else:
            (WinogradProduct if WinogradProduct.suits(self) else VectorProduct)(code, self).emit()

    def reserve(self, code: Function) -> None:
        if self.y.size and not code.target.vector_bytes:
            ScalarProduct(code, self)
        else:
            self.emit(code)


def matrix_product(
    x: View, weights: View, y: View, stage: Stage, zero_points: tuple[int, int] = (0, 0)
) -> Convolution:
    """y[row, unit] from x[row, depth] and weights[unit, depth]; each may lead with a batch axis."""
    x, weights, y = (v if len(v.shape) == 3 else v.reshape(1, *v.shape) for v in (x, weights, y))
    (batches, rows, depth), (count, units, _) = x.shape, weights.shape
    return Convolution(
        x.reshape(batches, rows, 1, depth),
        weights.reshape(count, units, 1, 1, depth),
        y.reshape(batches, rows, 1, units),
        Slide.identity(rows),
        Slide.identity(1),
        stage,
        zero_points,
    )

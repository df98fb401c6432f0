"""The depthwise loop: each channel is convolved with its own window."""

from collections.abc import Callable

import numpy as np

from microinterp.kernels.codegen import Function
from microinterp.kernels.codegen.vectors import dot
from microinterp.kernels.loops.depthwise_vector import emit_vectors
from microinterp.kernels.loops.product_form import Form
from microinterp.kernels.loops.product_tiling import BAND_BYTES, balanced, parts
from microinterp.kernels.loops.product_vector import stepping_back
from microinterp.kernels.loops.results import Piece, Results, Sums
from microinterp.kernels.loops.scalar_depthwise import ScalarDepthwise
from microinterp.kernels.loops.staging import Band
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
        if self.has_fixed_weights and code.target.lanes > 1:
            emit_vectors(code, self)
            return
        if not code.target.vector_bytes:
            ScalarDepthwise(code, self).emit()
            return
        rows, columns, lanes = self.rows, self.columns, code.target.lanes
        batches, height, width, channels = self.y.shape
        form = Form.of(self, code.target)
        dtype = form.x_type if form.group < 4 else np.dtype(np.int16)
        row_bytes = columns.extent() * channels * rows.stride * dtype.itemsize
        band_rows = balanced(height, max(BAND_BYTES[0] // row_bytes, 2 * rows.reach))
        band, bands = Band(code, self, band_rows, dtype, -self.x_zero), parts(height, band_rows)
        results = Results(code, self, np.arange(parts(channels, lanes) * lanes) % channels)
        bias = results.finisher.column(self.bias.astype(self.sum_type))
        pixels, steps = balanced(width, 8 if lanes > 1 else 1), self.weights.strides
        for item in code.share(batches * bands, self.macs / lanes):
            batch, top = item // bands, stepping_back(item % bands, band_rows, height)
            image = band.fetch(batch, top)
            for row in code.range(band_rows):
                for tile in code.range(parts(width, pixels)):
                    column = stepping_back(tile, pixels, width)
                    corner = image + row * rows.stride * band.row_stride
                    corner += column * columns.stride * channels
                    for channel, count in code.blocks(channels, lanes):
                        sums = [code.variable(bias(channel)) for _ in range(pixels)]
                        for i in code.range(rows.taps):
                            for j in code.range(columns.taps):
                                at = channel + i * steps[2] + j * steps[3]
                                tap = code.pointer(self.weights).load(at, lanes, count)
                                tap = (
                                    tap
                                    if self.is_float
                                    else tap.astype(np.int32) - self.weight_zero
                                )
                                x = corner + i * rows.dilation * band.row_stride
                                x += j * columns.dilation * channels + channel
                                for pixel, total in enumerate(sums):
                                    inputs = x.load(pixel * columns.stride * channels, lanes, count)
                                    total.value = dot(total.value, inputs, tap)
                        results.write(
                            (batch, top + row, column, channel),
                            [
                                Sums(total.value, channel, [Piece(0, count, 0, pixel, 0)])
                                for pixel, total in enumerate(sums)
                            ],
                        )

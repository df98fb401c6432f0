"""Convolutions that run together on bands of rows, so that what passes between them stays in cache.

Unlike a device's run, a band keeps nothing from the one before, and works its overlap out again.
So threads can take any bands, and never wait for one another within the chain.
"""

from collections.abc import Sequence
from functools import partial

from microinterp.kernels.codegen import Function, Operand, Pointer
from microinterp.kernels.loops.conv.base import WindowedProduct
from microinterp.kernels.loops.conv.simd.input_band import write_run
from microinterp.kernels.loops.loop import Loop, joint_origin
from microinterp.kernels.loops.movement.emit import emit_move
from microinterp.kernels.loops.nest import Tiles, offset
from microinterp.kernels.loops.reduction.window_quantization import QuantizeWindows, WindowBands
from microinterp.kernels.loops.view import View, dense_strides
from microinterp.kernels.numerics.rounding import clamp
from microinterp.memory import Tensor


def band_heights(members: Sequence[WindowedProduct], height: int) -> list[int]:
    """The real rows of each member's input in a band, and lastly the `height` of the output."""
    heights = [height]
    for member in reversed(members):
        heights.insert(0, min(member.rows.extent(heights[0]), member.rows.size))
    return heights


class BandChain(Loop):
    """Each member's input is the whole output of the one before. It has no NumPy form."""

    def __init__(self, members: Sequence[WindowedProduct], height: int) -> None:
        extras = (view for member in members for view in member.extras)
        super().__init__([members[0].x, *extras], members[-1].outputs)
        self.members, self.heights = members, band_heights(members, height)
        self.origin = joint_origin(members)

    @property
    def macs(self) -> int:
        return sum(member.macs for member in self.members)

    def emit(self, code: Function) -> None:
        (x, *extras), (y,), members, heights = self.inputs, self.outputs, self.members, self.heights
        bands, is_staged = Tiles(y.shape[1], heights[-1]), members[0].rows.is_padded
        readers = list(zip(members, heights, strict=False))[not is_staged :]
        stores = [(_dense(reader.x), _row_store(code, reader, rows)) for reader, rows in readers]
        for item in code.share(y.shape[0] * bands.number, self.macs / code.target.lanes):
            batch, tops = item // bands.number, [bands.start(item % bands.number)]
            for member, height in zip(members[::-1], heights[-2::-1], strict=True):
                tops.insert(0, clamp(_first_row(member, tops[0]), 0, member.rows.size - height))
            band_of, rest = partial(_band_of, code, batch), iter(extras)
            images = [band_of(x, tops[0]), *stores, band_of(y, tops[-1])]
            if is_staged:
                (source, read), (target, write) = images.pop(0), images[0]
                emit_move(code, _rows(source, heights[0]), _rows(target, heights[0]), read, write)
            for number, member in enumerate(members):
                (view, start), top = images[number], tops[number + 1]
                window = view, start + (_first_row(member, top) - tops[number]) * view.strides[1]
                own = [band_of(next(rest), top) for _ in member.extras]
                _emit_band(code, member, heights[number + 1], [window, *own, images[number + 1]])


class QuantizedBands(Loop):
    """A dynamic-range convolution that multiplies each band of windows as soon as it is quantised.

    The outputs of `quantize` stay in scratch, unless `given` to others. It has no NumPy form.
    """

    def __init__(
        self, quantize: QuantizeWindows, product: WindowedProduct, given: Sequence[View]
    ) -> None:
        self.quantize, self.product = quantize, product
        inner = {view.tensor for view in quantize.outputs}
        extras = (view for view in product.extras if view.tensor not in inner)
        super().__init__([quantize.x, *extras], [product.y, *given])
        self.origin = product.origin

    @property
    def macs(self) -> int:
        return self.product.macs

    def emit(self, code: Function) -> None:
        product, bands = self.product, WindowBands(code, self.quantize)
        stores = {
            view.tensor: code.scratch(view.dtype, bands.size * view.strides[1])
            for view in self.quantize.outputs
            if view not in self.outputs
        }

        def band_of(batch: Operand, top: Operand, view: View) -> tuple[View, Pointer]:
            is_inner = view.tensor in stores
            return (view, stores[view.tensor]) if is_inner else _band_of(code, batch, view, top)

        for (batch, top), write in bands.slices(self.macs / code.target.lanes):
            write([band_of(batch, top, v)[1] for v in self.quantize.outputs])
            operands = [band_of(batch, top, v) for v in (product.x, *product.extras, product.y)]
            _emit_band(code, product, bands.size, operands)


def _band_of(code: Function, batch: Operand, view: View, top: Operand) -> tuple[View, Pointer]:
    return view, code.pointer(view) + offset((batch, top), view.strides)


def _first_row(member: WindowedProduct, output: Operand) -> Operand:
    return output * member.rows.stride - member.rows.before


def _dense(view: View) -> View:
    return view._replace(strides=dense_strides(view.shape))


def _rows(view: View, count: int) -> View:
    """A view's layout for so many rows of one image, on a tensor that only names it."""
    return View(Tensor(view.dtype), view.dtype, (1, count, *view.shape[2:]), view.strides)


def _row_store(code: Function, reader: WindowedProduct, height: int) -> Pointer:
    """Scratch for so many rows of a loop's input, between the image's rows of padding."""
    rows, dtype, pitch = reader.rows, reader.x.dtype, _dense(reader.x).strides[1]
    first = code.scratch(dtype, (rows.before + height + rows.after) * pitch) + rows.before * pitch
    for start, count in (-rows.before, rows.before), (height, rows.after):
        write_run(
            first + start * pitch, count * pitch, lambda _, n: code.value(reader.x_zero, dtype, n)
        )
    return first


def _emit_band(
    code: Function, loop: WindowedProduct, height: int, operands: Sequence[tuple[View, Pointer]]
) -> None:
    """So many rows of output, given the layout and start of x, of each extra, and of y."""
    rows = loop.rows._replace(size=loop.rows.extent(height), before=0, outputs=height)
    counts = [rows.size, *[height] * (len(operands) - 1)]
    x, *extras, y = views = [_rows(v, n) for (v, _), n in zip(operands, counts, strict=True)]
    with code.as_part({v.tensor: start for v, (_, start) in zip(views, operands, strict=True)}):
        loop.replace(inputs=(x, loop.inputs[1], *extras), outputs=(y,), rows=rows).emit(code)

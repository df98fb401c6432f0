"""Operators that carry part of a stream from one inference to the next."""

from collections.abc import Generator, Iterator

import numpy as np

from microinterp.kernels.codegen import Operand
from microinterp.kernels.custom import INT32_MAX, CustomKernel, expect_vectors, shape_output
from microinterp.kernels.fixed_point import saturate
from microinterp.kernels.kernel import FLOAT32, dtypes, expect, register
from microinterp.kernels.loops.copy import Copy
from microinterp.kernels.loops.elementwise import Map
from microinterp.kernels.loops.loop import Loop
from microinterp.kernels.loops.sequential import Sequential
from microinterp.kernels.loops.steps import steps
from microinterp.kernels.loops.view import View
from microinterp.memory import Tensor
from microinterp.schema import Array


def continued(history: View, news: View) -> Generator[Loop, None, View]:
    """`history` and then `news` along the last axis, whose end becomes the next history."""
    *rows, kept = history.shape
    added = news.shape[-1]
    joined = View.of(Tensor(news.dtype, (*rows, kept + added)))
    yield Copy(history, joined.narrow(-1, 0, kept))
    yield Copy(news, joined.narrow(-1, kept, added))
    yield Copy(joined.narrow(-1, added, kept), history)
    return joined


class _SampleStream(CustomKernel):
    def after_history(self, length: int) -> Generator[Loop, None, View]:
        """The input, behind the `length` samples that came before it."""
        (x,) = self.inputs
        return continued(View.of(self.state(x.dtype, *x.shape[:-1], length)), View.of(x))

    def samples(self) -> int:
        (x,) = self.inputs
        expect(x.rank, f"{x} needs an axis of samples")
        return x.shape[-1]


@register("SignalDelay", dtypes=dtypes("int16"))
class SignalDelay(_SampleStream):
    """The stream along the last axis, `delay_length` samples late."""

    delay_length: int = 0

    def prepare(self) -> Iterator[Loop]:
        samples = self.samples()
        y = shape_output(self.output, np.int16, *self.inputs[0].shape)
        stream = yield from self.after_history(self.integer("delay_length"))
        yield Copy(stream.narrow(-1, 0, samples), y)


@register("SignalFramer", dtypes=dtypes("int16"))
class SignalFramer(_SampleStream):
    """A frame for each `frame_step` new samples, and whether enough have come to fill them all."""

    output_count = 2
    frame_size: int = 0
    frame_step: int = 0
    prefill: bool = False

    def prepare(self) -> Iterator[Loop]:
        size, step = self.integer("frame_size", 1), self.integer("frame_step", 1)
        (x,), (y, is_valid) = self.inputs, self.outputs
        count, rest = divmod(self.samples(), step)
        expect(count and not rest, f"the last axis of {x} must be whole steps of {step}")
        shape_output(y, np.int16, *x.shape[:-1], count, size)
        missing = 0 if self.prefill else (size - 1) // step
        stream = yield from self.after_history(missing * step or max(size - step, 0))
        yield Copy(stream._replace(shape=y.shape, strides=(*stream.strides[:-1], step, 1)), y)

        def advance(seen: Operand) -> tuple[Operand, Operand]:
            return seen >= missing, seen + np.minimum(missing - seen, count)

        seen = self.state(np.int32)
        yield Map(advance, [seen], shape_output(is_valid, bool), seen)


@register("SignalOverlapAdd", dtypes=FLOAT32 | dtypes("int16"))
class SignalOverlapAdd(CustomKernel):
    """The sum of frames laid `frame_step` apart, as far as no later frame can reach."""

    frame_step: int = 0

    def prepare(self) -> Iterator[Loop]:
        (x,) = self.inputs
        expect(x.rank >= 2, f"{x} needs an axis of frames and one of samples")
        *rows, count, size = x.shape
        step = self.integer("frame_step", 1, size)
        y = View.of(shape_output(self.output, x.dtype, *rows, count * step))
        pending, sums = (
            View.of(self.state(x.dtype, *rows, size)),
            View.of(Tensor(x.dtype, (*rows, size))),
        )

        def add(a: Operand, b: Operand) -> Operand:
            return a + b if a.dtype.kind == "f" else saturate(a.astype(np.int32) + b, a.dtype)

        def body(frame: View) -> Iterator[Loop]:
            yield Map(add, [pending, frame], sums)
            # Nothing writes the last `step` values of `pending`, which stay zero.
            yield Copy(sums.narrow(-1, step, size - step), pending.narrow(-1, 0, size - step))

        frames_first = [x.rank - 2, *range(x.rank - 2), x.rank - 1]
        frames, results = (
            v.transpose(frames_first) for v in (View.of(x), y.reshape(*rows, count, step))
        )
        yield from steps(frames, body, sums.narrow(-1, 0, step), results)


@register("SignalStacker", dtypes=dtypes("int16"))
class SignalStacker(CustomKernel):
    """A frame between those before and after it, and whether this step is one to use."""

    output_count = 2
    num_channels: int = 0
    stacker_left_context: int = 0
    stacker_right_context: int = 0
    stacker_step: int = 1

    def prepare(self) -> Iterator[Loop]:
        (x,), (y, is_valid) = self.inputs, self.outputs
        expect_vectors(np.int16, [x])
        channels = self.integer("num_channels", x.size, x.size)
        ahead = self.integer("stacker_right_context")
        frames = self.integer("stacker_left_context") + 1 + ahead
        step = self.integer("stacker_step", 1, min(frames, INT32_MAX))
        window = self.state(np.int16, frames, channels)
        flag = View.of(shape_output(is_valid, bool)).reinterpret(np.uint8)
        yield Sequential(_stack, [x], [flag], ahead, step, state=[window, self.state(np.int32, 1)])
        yield Copy(View.of(window).reshape(window.size), shape_output(y, np.int16, window.size))


def _stack(frame: Array, window: Array, wait: Array, is_valid: Array, ahead: int, step: int) -> int:
    """`wait` counts the frames until the next valid window. It is 0 only before the first."""
    is_first = wait[0] == 0
    for row in range(len(window)):
        source = frame if is_first or row == len(window) - 1 else window[row + 1]
        for channel in range(len(frame)):
            window[row, channel] = source[channel]
    left = ahead if is_first else int(wait[0]) - 1
    is_valid[0] = left == 0
    wait[0] = left if left else step
    return 0

"""How a window slides along one axis, for convolutions and pools."""

from typing import NamedTuple

from microinterp.memory.sizes import ceil_div
from microinterp.schema import ConfigureError

MAX_STEP = 1 << 15
"""The largest stride or dilation; the peers hold both in 16 bits."""


class WindowAxis(NamedTuple):
    """Output `o` reads input `o * stride + tap * dilation - before`, for each of `taps`."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    outputs: int

    @classmethod
    def of(cls, size: int, taps: int, stride: int, dilation: int, padding: str) -> "WindowAxis":
        """The slide over `size` inputs under "SAME" or "VALID" padding."""
        if padding not in ("SAME", "VALID"):
            raise ConfigureError(f"padding {padding} is neither SAME nor VALID")
        if taps < 1 or not (0 < stride < MAX_STEP and 0 < dilation < MAX_STEP):
            raise ConfigureError(
                f"window {taps}, stride {stride} and dilation {dilation} must be positive, "
                f"and the last two below {MAX_STEP}"
            )
        reach = (taps - 1) * dilation + 1
        outputs = (
            ceil_div(size, stride) if padding == "SAME" else max((size - reach) // stride + 1, 0)
        )
        before = max((outputs - 1) * stride + reach - size, 0) // 2
        return cls(size, taps, stride, dilation, before, outputs)

    @classmethod
    def identity(cls, size: int) -> "WindowAxis":
        """Each output reads its own input."""
        return cls(size, 1, 1, 1, 0, size)

    @property
    def is_identity(self) -> bool:
        return self == self.identity(self.size)

    @property
    def reach(self) -> int:
        """The inputs from a window's first tap to its last."""
        return (self.taps - 1) * self.dilation + 1

    def extent(self, outputs: int | None = None) -> int:
        """The inputs, padding included, that a run of outputs covers; by default all of them."""
        return ((self.outputs if outputs is None else outputs) - 1) * self.stride + self.reach

    @property
    def after(self) -> int:
        """The padding that the last window reaches, past the input."""
        return max(self.extent() - self.before - self.size, 0)

    @property
    def is_padded(self) -> bool:
        return self.before != 0 or self.extent() > self.size

    def cut(self, outputs: range) -> tuple["WindowAxis", range]:
        """The slide that gives just these outputs, and the inputs that it slides over."""
        start, extent = outputs.start * self.stride - self.before, self.extent(len(outputs))
        # Windows that lie wholly in the padding keep one input, which they do not reach.
        first = min(max(start, 0), max(self.size - 1, 0))
        inputs = range(first, min(max(start + extent, first + 1), self.size))
        before = first - start if start <= first else extent
        return self._replace(size=len(inputs), before=before, outputs=len(outputs)), inputs

    def inside(self, tap: int) -> range:
        """The outputs for which this tap falls on the input and not on padding."""
        shift = tap * self.dilation - self.before
        first = min(max(-(shift // self.stride), 0), self.outputs)
        return range(
            first, max(min((self.size - 1 - shift) // self.stride + 1, self.outputs), first)
        )

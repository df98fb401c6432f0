"""Read-only data that is made from a constant, such as packed weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from microinterp.schema import Array, DType

if TYPE_CHECKING:
    from microinterp.kernels.loops.view import View


@dataclass(frozen=True, eq=False)
class Derived:
    """What `make` gives from a view's values. It is made only when a call needs its address.

    Code that takes nothing else from those values can serve every layer of its kind. So `make` will
    be given other layers' values, and must read no others of its own accord.
    """

    view: "View"
    make: Callable[[Array], Array]
    dtype: DType

    def array(self) -> Array:
        array = self.make(self.view.array())
        assert array.dtype == self.dtype, f"{array.dtype} data was promised as {self.dtype}"
        return array

    def __getitem__(self, order: Array) -> "Derived":
        return Derived(self.view, lambda values: self.make(values)[order], self.dtype)

    def __add__(self, other: Array) -> "Derived":
        return Derived(self.view, lambda values: self.make(values) + other, self.dtype)

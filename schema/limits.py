"""Bounds on what a model may ask for, so that a bad file is refused quickly."""

from dataclasses import dataclass

from microinterp.schema.errors import LimitError


@dataclass(frozen=True)
class Limits:
    """The most that a model may use. The defaults lie well above real models.

    `arena_bytes` bounds the working memory, each tensor, and the weights that loading expands.
    `tensors` and `operators` are counted over all subgraphs.
    """

    arena_bytes: int = 1 << 30
    tensors: int = 500_000
    operators: int = 200_000
    rank: int = 16
    subgraph_nesting: int = 16
    while_iterations: int = 1_000_000

    def check(self, limit: str, found: int, what: str) -> None:
        """Refuse `found`, which is `what`, if it passes the named limit."""
        allowed = getattr(self, limit)
        if found > allowed:
            raise LimitError(
                f"{what} is {found:,}, above the limit of {allowed:,}; "
                f"if the model is sound, raise it with Limits({limit}=...)"
            )


DEFAULT_LIMITS = Limits()

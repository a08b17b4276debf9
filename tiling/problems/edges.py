"""One step of message passing: a scatter whose `count` updates are gathered along edges."""

from dataclasses import dataclass

from .scatter import ScatterProblem


@dataclass(frozen=True, kw_only=True)
class EdgeProblem(ScatterProblem):
    """If it `gathers`, the result is a dot product for each edge and head."""

    source_rows: int
    heads: int = 1
    """A row is cut into this many equal parts, each with a weight of its own."""
    keyed: bool = False
    """Whether an edge also compares a row of each side, and counts only where they tie."""

    @property
    def features(self) -> int:
        return self.width // self.heads

    @property
    def is_empty(self) -> bool:
        return super().is_empty or not self.source_rows

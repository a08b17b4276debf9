"""Max unpooling and its gradient, for a back end that takes the writers in order."""

from dataclasses import dataclass

from ..plan import Plan
from ..planner import Problem


@dataclass(frozen=True, kw_only=True)
class UnpoolPlan(Plan):
    """Tiles the unpooled array: as whole "volumes", or as "places", runs of flat indices."""

    problem: "UnpoolProblem"


@dataclass(frozen=True, kw_only=True)
class UnpoolProblem(Problem):
    """Each channel of each example has `writers` values, for a volume of `volume` elements."""

    batch: int
    writers: int
    volume: int
    channels: int
    itemsize: int
    backward: bool

    @property
    def is_empty(self) -> bool:
        return not self.batch * self.channels

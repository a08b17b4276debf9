"""The planner's entry, which hands a problem to the planner of its kind on the device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from .plan import Plan
from .profile import Profile

Planners = Mapping[type, Callable[[Any, Profile, str | None], Plan]]
"""How one device tiles each class of problem."""

PLANNERS: dict[str, Planners] = {}
"""By `Profile.kind`. The package fills it in, so that problems need not import the devices."""


class Problem(ABC):
    """The sizes of one kernel call, on any device."""

    @property
    @abstractmethod
    def is_empty(self) -> bool:
        """Whether there is nothing to read, so that no kernel runs."""

    def plan(self, profile: Profile, strategy: str | None = None) -> Plan:
        """Tiles the problem. `strategy` is taken if the problem allows it."""
        if not self.is_empty:
            return PLANNERS[profile.kind][type(self)](self, profile, strategy)
        nothing: dict[str, Any] = {"shape": (0,), "tile": (1,), "cores": 0, "scratch_bytes": 0}
        return Plan(device=profile.name, strategy=self._idle, axes=("element",), **nothing)

    @property
    def _idle(self) -> str:
        """The strategy of an empty problem."""
        return "empty"

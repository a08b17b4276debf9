"""Plans max unpooling and its gradient, for a back end that takes the writers in order."""

from dataclasses import dataclass

from .plan import Plan, count_tiles, idle_plan
from .profile import Profile, ceil_div

_MOST_OWNERS = 8
"""Of one example. Each reads all its argmax, which for more would outweigh what they write."""


@dataclass(frozen=True, kw_only=True)
class UnpoolPlan(Plan):
    """Tiles the unpooled array: as whole "volumes", or where those are few, as runs of "places"."""

    problem: "UnpoolProblem"


@dataclass(frozen=True, kw_only=True)
class UnpoolProblem:
    """Each channel of each example has `writers` values, for a volume of `places` elements."""

    batch: int
    writers: int
    places: int
    channels: int
    itemsize: int
    backward: bool

    def plan(self, profile: Profile, strategy: str | None = None) -> Plan:
        if not self.batch * self.channels:
            return idle_plan(profile)
        shape = (self.batch, self.places, self.channels)
        example_bytes = (self.places + 2 * self.writers) * self.channels * self.itemsize
        cores = profile.cores_for(self.batch * example_bytes)
        owners = self._owners(cores, strategy)
        most_examples = min(
            profile.scratch_bytes // example_bytes, self.batch // profile.tiles_for(cores)
        )
        tile = (max(1, most_examples), ceil_div(self.places, owners), self.channels)
        cores = min(cores, count_tiles(shape, tile))
        claims = ceil_div(tile[1] * self.channels, 8) if self.backward else 0  # A bit for each.
        return UnpoolPlan(
            device=profile.name,
            strategy="volumes" if tile[1] == self.places else "places",
            axes=("batch", "place", "channel"),
            shape=shape,
            tile=tile,
            cores=cores,
            scratch_bytes=0,
            workspace_bytes=cores * claims,
            problem=self,
        )

    def _owners(self, cores: int, forced: str | None) -> int:
        """How many tiles to cut an example into, so that the busiest core is done soonest."""

        def duration(owners: int) -> float:
            return ceil_div(self.batch * owners, cores) * (self.places / owners + self.writers)

        if forced == "volumes":
            return 1
        best = min(range(1, min(_MOST_OWNERS, self.places) + 1), key=duration)
        return max(best, 2) if forced == "places" else best

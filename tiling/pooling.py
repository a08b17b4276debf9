"""Plans max pooling and its gradient. Each tiles what it writes, so no element has two writers."""

from dataclasses import dataclass, replace
from functools import partial
from math import prod

from . import gather, staging
from .plan import Plan, idle_plan
from .profile import Profile, Shape, ceil_div
from .tiler import Tiler
from .window import Window

_SUM_BYTES = 4
_FEW_CHANNELS = 32


@dataclass(frozen=True, kw_only=True)
class PoolPlan(Plan):
    """Tiles the output, or for the gradient the input, as (batch, D, H, W, channel).

    - "planes": a tile holds whole volumes.
    - "aligned": windows don't overlap, and the cuts fall between them.
    - "halo": the cuts fall anywhere, and a tile reads all that reaches it.
    - "gather": each element fetches what it needs from memory by itself.
    """

    problem: "PoolProblem"
    taps: int = 1
    """On a GPU, how many taps of each window are read side by side."""
    tap_vector: int = 1
    """How many of those taps one thread reads, as a vector."""
    groups: int = 1
    """On a GPU, how many programs share a tile's taps. A second pass picks among their winners."""
    stages: tuple[staging.Stage, ...] = ()
    """On a TPU, what a tile reads along D, H and W."""
    strip: Shape = ()
    """On a TPU, the part of a tile that is held in registers at a time."""

    @property
    def tasks(self) -> int:
        return self.tiles * self.groups

    def task_of(self, position: Shape) -> int:
        """The first of the tile's group."""
        return super().task_of(position) * self.groups

    def result_shape(self, operand_shape: Shape, channels_last: bool) -> Shape:
        """With the operand's own batch and channel axes, which the plan has merged."""
        first = len(operand_shape) - 3 - channels_last
        return (*operand_shape[:first], *self.shape[1:4], *operand_shape[first + 3 :])

    @property
    def halo(self) -> Shape:
        """In elements of the input."""
        overlaps = (0, *(window.overlap for window in self.problem.windows), 0)
        return tuple(n if cuts > 1 else 0 for n, cuts in zip(overlaps, self.grid, strict=True))


@dataclass(frozen=True, kw_only=True)
class PoolProblem:
    """Channels-first is the case of one channel, with the real channels counted in the batch."""

    batch: int
    windows: tuple[Window, ...]
    channels: int
    itemsize: int
    index_itemsize: int
    """Of argmax; 0 if there is none."""
    backward: bool

    @property
    def input_shape(self) -> Shape:
        return (self.batch, *(window.inputs for window in self.windows), self.channels)

    @property
    def output_shape(self) -> Shape:
        return (self.batch, *(window.outputs for window in self.windows), self.channels)

    def reach(self, tile: Shape) -> Shape:
        """The box that a tile reads: of the padded input, or for the gradient of the output."""
        extent = Window.outputs_over if self.backward else Window.inputs_under
        return (tile[0], *map(extent, self.windows, tile[1:4]), tile[4])

    def plan(self, profile: Profile, strategy: str | None = None) -> Plan:
        if not self.batch * self.channels:
            return idle_plan(profile)
        if profile.channels_on_lanes and self.channels <= _FEW_CHANNELS and self.batch > 1:
            folded = replace(self, batch=1, channels=self.batch * self.channels)
            return folded.plan(profile, strategy)
        traffic = prod(self.input_shape) * self.itemsize
        traffic += prod(self.output_shape) * (self.itemsize + self.index_itemsize)
        cores = profile.cores_for(traffic)
        if profile.backend == "gpu":
            return self._plan_gpu(profile, cores)
        plan = self._plan_of(profile, cores, *self._choose(profile, cores, strategy))
        if not profile.channels_on_lanes:
            return plan
        space = staging.stages(self, profile, plan.tile, staging.choose_pieces(self, profile))
        strip = staging.choose_strip(profile, plan.tile, space)
        return replace(plan, stages=tuple(space), strip=strip)

    def _plan_gpu(self, profile: Profile, cores: int) -> PoolPlan:
        found = (gather.plan_backward if self.backward else gather.plan_forward)(
            self, profile, cores
        )
        nominees = found.groups * prod(self.output_shape) if found.groups > 1 else 0
        return replace(
            self._plan_of(profile, cores, "gather", found.tiler),
            cores=min(cores, found.groups * found.tiler.tiles),
            workspace_bytes=nominees * gather.NOMINEE_BYTES,
            threads=found.threads,
            cell=found.cell,
            taps=found.taps,
            tap_vector=found.tap_vector,
            groups=found.groups,
        )

    def _plan_of(self, profile: Profile, cores: int, strategy: str, tiler: Tiler) -> PoolPlan:
        return PoolPlan(
            device=profile.name,
            strategy=strategy,
            axes=("batch", "depth", "height", "width", "channel"),
            shape=tiler.shape,
            tile=tiler.tile,
            cores=min(cores, tiler.tiles),
            scratch_bytes=tiler.scratch_bytes,
            problem=self,
        )

    def _choose(self, profile: Profile, cores: int, forced: str | None) -> tuple[str, Tiler]:
        """The first strategy whose tiles fit the scratch and are enough for the cores."""
        possible = ["planes", "aligned", "halo", "gather"]
        if any(window.padding or window.overlap for window in self.windows):
            possible.remove("aligned")
        if self._suits_gather():
            possible.insert(0, "gather")
        possible = [strategy for strategy in possible if strategy in profile.strategies]
        if forced in possible:
            possible.insert(0, forced)
        for strategy in possible:
            tiler = self._tile(strategy, profile, cores)
            enough = tiler.tiles >= profile.tiles_for(cores)
            # A cache writes a run of places much faster than some channels of each.
            strided = self.backward and not profile.staged and tiler.tile[4] < self.channels
            if tiler.fits and ((enough and not strided) or strategy in (forced, "halo", "gather")):
                break
        return strategy, tiler

    def _suits_gather(self) -> bool:
        pooled_whole = all(ceil_div(w.size, w.stride) >= w.outputs for w in self.windows[1:])
        return self.channels > 1 or pooled_whole or any(w.dilation > 1 for w in self.windows)

    def _tile(self, strategy: str, profile: Profile, cores: int) -> Tiler:
        shape = self.input_shape if self.backward else self.output_shape
        if self.backward:
            written, read = [_SUM_BYTES], [self.itemsize, self.index_itemsize]
        else:
            written, read = [self.itemsize, self.index_itemsize], [self.itemsize]
        # A lone channel is no axis in memory: rows then run along W.
        rank = 5 if self.channels > 1 else 4

        def cost(tile: Shape) -> int:
            held = [(tile, itemsize) for itemsize in written if itemsize]
            if profile.staged and strategy != "gather":
                held += [(self.reach(tile), itemsize) for itemsize in read]
            return profile.reserved_bytes + sum(profile.footprint(t[:rank], n) for t, n in held)

        periods = None
        if strategy == "aligned" and self.backward:
            periods = (1, *(window.stride for window in self.windows), 1)
        if strategy == "planes":
            periods, cores = (1, *shape[1:4], 1), 1
        if profile.channels_on_lanes:
            pieces = staging.choose_pieces(self, profile)
            staged = partial(staging.scratch_bytes, self, profile, pieces=pieces)
            tiler = Tiler(shape, profile, self.itemsize, staged, cores, periods)
            tiler.grow(range(4))  # A strided load takes rows of one vector's lanes at most.
            return tiler
        tiler = Tiler(shape, profile, self.itemsize, cost, cores, periods)
        tiler.grow()
        return tiler

"""Plans a sum of squares over some axes of one array, or over the leaves of a tree."""

from dataclasses import dataclass
from itertools import compress
from math import prod

from . import threads
from .layout import simplify
from .plan import Plan, idle_plan, ravel, taker_of
from .profile import Profile, Shape, ceil_div, power_of_two_from
from .tiler import Tiler

PARTIAL_BYTES = 8
"""A partial sum is a float64, or a float32 and its scale."""

_INPUT_PER_WORKSPACE = 64
_STAGED_SUM_BYTES = 20
"""Two results, and half of six running values, which unlike those are not double-buffered."""
_SPILLED_BYTES = 4
"""Two values of the tile's size: itself in float32, and its squares."""
_SCRATCH_PER_SUMS = 8
_THREAD_SUM_BYTES = 12
"""A sum, its rounding error and its scale."""
_SHORT_ROW = 8
"""One thread of a GPU sums a row this short alone, rather than exchange sums with others."""


@dataclass(frozen=True, kw_only=True)
class ReductionPlan(Plan):
    """Tiles the input, whose axes are alternately kept and reduced, but for the last two on a TPU.

    The tiles that add to the same outputs are their *steps*. In a "direct" plan one task takes all
    the steps. A "grouped" plan shares them among `groups` tasks, which leave partial sums in the
    workspace for a second pass to add in a fixed order.
    """

    groups: int
    order: Shape
    """The operand's axes, as they lie in memory. Only on a TPU are they out of order."""

    @property
    def reduced(self) -> tuple[bool, ...]:
        return tuple(axis == "reduced" for axis in self.axes)

    @property
    def steps(self) -> int:
        return prod(self.along_reduced(self.grid))

    @property
    def tasks(self) -> int:
        return self.groups * prod(self.along_kept(self.grid))

    def task_of(self, position: Shape) -> int:
        kept_grid = self.along_kept(self.grid)
        step = ravel(self.along_reduced(position), self.along_reduced(self.grid))
        group = taker_of(self.steps, self.groups, step)
        return group * prod(kept_grid) + ravel(self.along_kept(position), kept_grid)

    def along_reduced(self, sizes: Shape) -> Shape:
        return tuple(compress(sizes, self.reduced))

    def along_kept(self, sizes: Shape) -> Shape:
        return tuple(compress(sizes, (not reduced for reduced in self.reduced)))


def sums_of(sizes: Shape, reduced: tuple[bool, ...], summed: int = 1) -> Shape:
    """The shape in which a TPU holds the sums of a box, with a kept axis on the lanes if it can.

    With `summed=0`, it maps the position of a tile to that of its sums.
    """
    *outer, rows, columns = (summed,) * (len(sizes) == 1) + tuple(
        summed if flag else n for n, flag in zip(sizes, reduced, strict=True)
    )
    return (*outer, columns, rows) if reduced[-1] else (*outer, rows, columns)


@dataclass(frozen=True)
class ReductionProblem:
    shape: Shape
    reduced: tuple[bool, ...]
    itemsize: int

    def plan(self, profile: Profile, strategy: str | None = None) -> Plan:
        order, shape, is_reduced = simplify(self.shape, self.reduced, True, profile, self.itemsize)
        reduced = [axis for axis, flag in enumerate(is_reduced) if flag]
        kept = [axis for axis, flag in enumerate(is_reduced) if not flag]
        outputs = prod(shape[axis] for axis in kept)
        if 0 in shape:
            return idle_plan(profile, "zeros" if outputs else "empty")

        cell = threads.row_cell(shape, profile, self.itemsize, remainder=not kept)
        held = threads.held_bytes(self.itemsize, cell)
        if cell and kept and is_reduced[-1] and shape[-1] < _SHORT_ROW:
            cell = (*cell[:-1], power_of_two_from(shape[-1]))

        sums_in_cell = cell[-1] if cell and not is_reduced[-1] else 1

        def cost(tile: Shape) -> int:
            if profile.block:
                sums = profile.footprint(sums_of(tile, is_reduced), _STAGED_SUM_BYTES)
                return profile.footprint(tile, self.itemsize + _SPILLED_BYTES) + sums
            sums = prod(tile[axis] for axis in kept)
            if cell:  # Every thread has sums of its own, even if others have the same outputs.
                sums = max(sums, min(prod(tile), profile.threads * sums_in_cell))
                return prod(tile) * held + sums * _THREAD_SUM_BYTES
            return profile.footprint(tile, self.itemsize) + sums * PARTIAL_BYTES

        periods = cell
        if profile.block and is_reduced[-2:] == (False, True):
            periods = (*(1 for _ in shape[2:]), profile.block[-1], 1)  # See `sums_of`.

        input_bytes = prod(shape) * self.itemsize
        cores = profile.cores_for(input_bytes)
        least = threads.least_elements(profile, cell)
        tiler = Tiler(shape, profile, self.itemsize, cost, cores, periods, least)
        burst = ceil_div(profile.burst_bytes, self.itemsize)
        if not is_reduced[-1]:
            burst = min(burst, ceil_div(profile.scratch_bytes, PARTIAL_BYTES * _SCRATCH_PER_SUMS))
        tiler.grow(most_elements=burst)
        if tiler.grow(reduced):
            tiler.grow(kept)

        kept_tiles = prod(ceil_div(shape[axis], tiler.tile[axis]) for axis in kept)
        steps = tiler.tiles // kept_tiles
        groups = 1
        if "grouped" not in profile.strategies:
            strategy = "direct"
        if strategy != "direct" and 2 * kept_tiles <= profile.tiles_for(cores):
            affordable = input_bytes // (outputs * PARTIAL_BYTES * _INPUT_PER_WORKSPACE)
            rounds = max(1, min(profile.tiles_per_core, affordable * kept_tiles // cores))
            groups = min(steps, max(1, rounds * cores // kept_tiles))
        if strategy == "grouped":
            groups = min(steps, max(2, groups))
        partial_bytes = max(PARTIAL_BYTES, 2 * self.itemsize)  # A float64 takes a scale too.
        return ReductionPlan(
            device=profile.name,
            strategy="grouped" if groups > 1 else "direct",
            axes=tuple("reduced" if flag else "kept" for flag in is_reduced),
            shape=shape,
            tile=tiler.tile,
            cores=min(cores, groups * kept_tiles),
            scratch_bytes=tiler.scratch_bytes,
            workspace_bytes=groups * outputs * partial_bytes if groups > 1 else 0,
            threads=threads.count(profile, tiler.tile, cell),
            cell=cell,
            groups=groups,
            order=order,
        )


@dataclass(frozen=True, kw_only=True)
class LeavesPlan(Plan):
    """Tiles the leaves as if they lay end to end, though nothing is copied.

    A "joined" plan runs those tiles in one call, each leaving a partial sum. A "separate" plan
    makes one call for each leaf, by that leaf's own plan.
    """

    leaves: tuple[Plan, ...] = ()


@dataclass(frozen=True)
class LeavesProblem:
    """Several arrays, none empty unless all are, that share their leading kept axes."""

    leaves: tuple[ReductionProblem, ...]

    def plan(self, profile: Profile, strategy: str | None = None) -> Plan:
        elements = sum(prod(leaf.shape) for leaf in self.leaves)
        if not elements:
            return idle_plan(profile)
        first = self.leaves[0]
        batch = prod(first.shape) // prod(compress(first.shape, first.reduced))
        shape = (batch, elements // batch)
        itemsize = max(leaf.itemsize for leaf in self.leaves)
        cores = profile.cores_for(elements * itemsize)
        tiler = Tiler(shape, profile, itemsize, lambda t: profile.footprint(t, itemsize), cores)
        tiler.grow()

        leaves: tuple[Plan, ...] = ()
        workspace_bytes = batch * ceil_div(shape[1], tiler.tile[1]) * PARTIAL_BYTES
        if "joined" not in profile.strategies:
            plans = {leaf: leaf.plan(profile, strategy) for leaf in set(self.leaves)}
            leaves = tuple(plans[leaf] for leaf in self.leaves)
            workspace_bytes = sum(plan.workspace_bytes + batch * PARTIAL_BYTES for plan in leaves)
        return LeavesPlan(
            device=profile.name,
            strategy="separate" if leaves else "joined",
            axes=("kept", "reduced"),
            shape=shape,
            tile=tiler.tile,
            cores=min(cores, tiler.tiles),
            scratch_bytes=max((p.scratch_bytes for p in leaves), default=tiler.scratch_bytes),
            workspace_bytes=workspace_bytes,
            leaves=leaves,
        )

"""Plans a scatter of `count` updates, each of `width` elements, into `rows` rows."""

from dataclasses import dataclass
from math import prod

from . import threads
from .plan import Plan, count_tiles, idle_plan, taker_of
from .profile import Profile, Shape, ceil_div, power_of_two_up_to, round_up
from .tiler import Tiler

_NARROW_ROW_BYTES = 128
_WIDE_ROW_BYTES = 4096
_MANY_INDICES_PER_CORE = 64
_TRAFFIC_PER_COPIED_BYTE = 6
_BIN_ENTRY_BYTES = 8
_CHAIN_BYTES = 16
"""The registers that a GPU's thread spends on a chain's rows and its next update."""
_MOST_CHUNK = 1 << 16
_MOST_READERS = 4
_TILES_PER_OWNER = 32
_COPY_PER_SCRATCH = 8
_RUN_PER_SCRATCH = 4
_RUNS_WORTH_BINNING = range(17, 65)
"""Fewer fit the cache together. With more, a run's updates lie too far apart to read quickly."""


@dataclass(frozen=True, kw_only=True)
class ScatterPlan(Plan):
    """Tiles the updates as (update, column), or for "rows" the result as (row, column).

    - "elements" and "indices": the cores share out the updates, narrow and wide. Two of them may
      meet at a row, so a device either sorts the updates first or gives each core a copy of ref.
    - "columns": the cores share out the columns, and each applies every update.
    - "rows": each task owns a run of rows. A few owners each pick theirs out of the indices; for
      more, the updates are first binned by owner.
    - "gather": nothing is scattered; each update reads its row.
    """

    problem: "ScatterProblem"
    owners: int = 0
    """For "rows": one for each core, or more, so that the rows of each stay in the cache."""
    chunk: int = 0
    """How many updates are binned at a time; 0 if none are."""
    copies: int = 0
    """Private copies of ref, which are merged at the end."""
    chain: int = 0
    """On a GPU, how many sorted updates each thread folds, leaving one for the next pass."""

    @property
    def tasks(self) -> int:
        if self.strategy == "columns":
            return self.grid[1]
        if self.strategy == "rows":
            return self.owners
        return self.copies + 1 if self.copies else self.tiles

    def task_of(self, position: Shape) -> int:
        if self.strategy == "columns":
            return position[1]
        tile = super().task_of(position)
        return taker_of(self.tiles, self.tasks, tile)


@dataclass(frozen=True, kw_only=True)
class ScatterProblem:
    """Batch axes are folded into both `rows` and `count`: an example's updates hit its own rows."""

    rows: int
    count: int
    width: int
    itemsize: int
    index_bytes: int
    """Of one index, with all its coordinates."""
    result_itemsize: int
    gathers: bool = False
    """Whether the result has the updates' shape, as their gradient does."""
    batch: int = 1
    fresh: bool = False
    """Whether ref holds only the value that loses to all, so that a kernel need not read it."""

    @property
    def traffic(self) -> int:
        """The bytes of the updates and indices. A donated ref costs nothing by its size."""
        return self.count * (self.width * self.itemsize + self.index_bytes)

    @property
    def ref_bytes(self) -> int:
        return self.rows * self.width * self.result_itemsize

    def plan(self, profile: Profile, strategy: str | None = None) -> Plan:
        if not self.rows * self.count * self.width:
            return idle_plan(profile)
        if profile.block:
            from .sweep import plan_sweep  # It extends this module's plan.

            return plan_sweep(self, profile, strategy)
        cores = profile.cores_for(self.traffic)
        if self.gathers:
            strategy = "gather"
        elif strategy not in profile.strategies & {"elements", "indices", "columns", "rows"}:
            strategy = self._choose(profile, cores)
        assert strategy is not None
        if strategy == "rows":
            return self._plan_rows(profile, cores)
        return self._plan_updates(profile, cores, strategy)

    def _choose(self, profile: Profile, cores: int) -> str:
        row_bytes = self.width * self.itemsize
        by_updates = "elements" if row_bytes < _NARROW_ROW_BYTES else "indices"
        if "rows" in profile.strategies:
            if cores > 1 and row_bytes >= _WIDE_ROW_BYTES * cores:
                return "columns"
            copies_pay = (cores - 1) * self.ref_bytes * _TRAFFIC_PER_COPIED_BYTE <= self.traffic
            cached = self.ref_bytes <= _COPY_PER_SCRATCH * profile.scratch_bytes
            return by_updates if cores == 1 or (copies_pay and cached) else "rows"
        if by_updates == "elements" or "columns" not in profile.strategies:
            return by_updates
        if row_bytes > _WIDE_ROW_BYTES and self.count > _MANY_INDICES_PER_CORE * profile.cores:
            return "indices"
        if row_bytes > _NARROW_ROW_BYTES * profile.cores or 2 * self.count < profile.cores:
            return "columns"
        return "indices"

    def _plan_updates(self, profile: Profile, cores: int, strategy: str) -> Plan:
        shape = (self.count, self.width)
        cell = threads.row_cell(shape, profile, min(self.itemsize, self.result_itemsize))

        def cost(tile: Shape) -> int:
            sizes = (self.itemsize, self.result_itemsize)
            if cell:  # Bytes are widened to 16 bits at least.
                values = prod(tile) * sum(max(size, 2) for size in sizes)
                return values + count_tiles(tile, cell) * _CHAIN_BYTES
            return sum(profile.footprint(tile, n) for n in sizes) + tile[0] * _BIN_ENTRY_BYTES

        # A GPU's program takes a chain of tiles, and every core should have a program.
        chained = cores > 1 and not self.gathers
        spread = max(1, chained * profile.chain // profile.tiles_per_core)
        least = threads.least_elements(profile, cell)
        tiler = Tiler(shape, profile, self.itemsize, cost, cores * spread, cell, least)
        if strategy == "columns":
            tiler.grow([1], most_elements=tiler.tile[0] * ceil_div(self.width, cores))
            tiler.grow([0])
            cores = min(cores, ceil_div(self.width, tiler.tile[1]))
        else:
            tiler.grow()
            cores = min(cores, tiler.tiles)

        copies = workspace_bytes = 0
        if "rows" not in profile.strategies:
            workspace_bytes = 0 if self.gathers else self.count * _BIN_ENTRY_BYTES
            if profile.chain and not self.gathers:
                left_over = self.count // (profile.chain - 1)
                workspace_bytes += left_over * self.width * self.result_itemsize
        elif strategy in ("elements", "indices"):
            copies = cores - 1
            workspace_bytes = copies * self.ref_bytes
        return ScatterPlan(
            device=profile.name,
            strategy=strategy,
            axes=("update", "column"),
            shape=tiler.shape,
            tile=tiler.tile,
            cores=cores,
            scratch_bytes=tiler.scratch_bytes,
            workspace_bytes=workspace_bytes,
            threads=threads.count(profile, tiler.tile, cell),
            cell=cell,
            problem=self,
            copies=copies,
            chain=profile.chain,
        )

    def _owners(self, profile: Profile, cores: int) -> int:
        """Binning pays if it turns misses into hits, and is cheap beside updates of wide rows."""
        runs = self.ref_bytes // (_RUN_PER_SCRATCH * profile.scratch_bytes)
        wide = self.width * self.itemsize >= _NARROW_ROW_BYTES
        if wide and self.count >= self.rows and runs in _RUNS_WORTH_BINNING:
            return round_up(runs, cores)
        return cores

    def _plan_rows(self, profile: Profile, cores: int) -> Plan:
        owners = self._owners(profile, cores)
        # A power of two, so that finding a row's tile is a shift.
        tile_rows = power_of_two_up_to(self.rows // (owners * _TILES_PER_OWNER))
        owners = min(owners, ceil_div(self.rows, tile_rows))
        cores = min(cores, owners)
        chunk = workspace_bytes = 0
        if owners > _MOST_READERS * self.batch:
            chunk = ceil_div(self.count, profile.tiles_for(cores))
            chunk = max(1, min(chunk, profile.scratch_bytes // _BIN_ENTRY_BYTES, _MOST_CHUNK))
            bin_starts = prod((ceil_div(self.count, chunk), owners + 2, 4))
            workspace_bytes = self.count * _BIN_ENTRY_BYTES + bin_starts
        return ScatterPlan(
            device=profile.name,
            strategy="rows",
            axes=("row", "column"),
            shape=(self.rows, self.width),
            tile=(tile_rows, self.width),
            cores=cores,
            scratch_bytes=chunk * _BIN_ENTRY_BYTES,
            workspace_bytes=workspace_bytes,
            problem=self,
            owners=owners,
            chunk=chunk,
        )

"""The CPU that this process runs on."""

import os

from ..common import COMMON
from ..planner import Planners
from ..problems.pooling import PoolProblem
from ..problems.scatter import ScatterProblem
from ..problems.unpooling import UnpoolProblem
from ..profile import Profile
from .pooling import plan_pool, plan_unpool
from .scatter import plan_scatter


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


CPU = Profile(
    name="cpu",
    backend="native",
    strategies=frozenset(
        {"flat", "broadcast", "direct", "grouped", "joined", "resident", "reread"}
        | {"planes", "aligned", "halo", "volumes", "places"}
        | {"elements", "indices", "columns", "rows"}
    ),
    shortcuts=True,
    cores=_usable_cores(),
    bytes_per_core=512 << 10,
    least_shares=4,  # Half of that takes about as long to stream as a thread takes to wake.
    tiles_per_core=8,
    scratch_bytes=256 << 10,  # Half of a small L2 cache.
    alignment=64,
    burst_bytes=256 << 10,  # The prefetcher is slow to pick up a new stream.
)

PLANNERS: Planners = {
    **COMMON,
    PoolProblem: plan_pool,
    UnpoolProblem: plan_unpool,
    ScatterProblem: plan_scatter,
}

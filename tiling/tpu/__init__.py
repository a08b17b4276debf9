"""TPUs, which compute on tiles that are staged in VMEM. No figure here has been tuned on one."""

from dataclasses import replace

from ..common import COMMON
from ..planner import Planners
from ..problems.elementwise import ElementwiseProblem
from ..problems.pooling import PoolProblem
from ..problems.reduction import NormalizeProblem, ReductionProblem
from ..problems.scatter import ScatterProblem
from ..profile import Profile
from .pooling import plan_pool
from .scatter import plan_sweep
from .streaming import plan_elementwise, plan_normalize, plan_reduction

VMEM_BYTES = 16 << 20
"""What every TPU gives a kernel. Only a tile that can't be made smaller exceeds `scratch_bytes`."""

TPU_V5E = Profile(
    name="tpu-v5e",
    backend="tpu",
    strategies=frozenset(
        {"flat", "broadcast", "direct", "separate", "planes", "aligned", "halo"}
        | {"resident", "elements", "indices"}
    ),
    cores=1,
    bytes_per_core=1 << 20,
    scratch_bytes=4 << 20,  # Blocks of about 1 MiB, which hide the cost of a grid step.
    scalar_bytes=768 << 10,  # Of 1 MiB of SMEM.
    staged=True,
    alignment=1,
    burst_bytes=32 << 10,
    block=(8, 128),
    channels_on_lanes=True,
)

TPU_V6E = replace(TPU_V5E, name="tpu-v6e", scratch_bytes=8 << 20)

PLANNERS: Planners = {
    **COMMON,
    ElementwiseProblem: plan_elementwise,
    ReductionProblem: plan_reduction,
    NormalizeProblem: plan_normalize,
    PoolProblem: plan_pool,
    ScatterProblem: plan_sweep,
}

"""How to tile for cores that each have a cache or a scratchpad. Devices replace what they must."""

from ..planner import Planners
from ..problems.elementwise import ElementwiseProblem
from ..problems.pooling import PoolProblem
from ..problems.reduction import LeavesProblem, NormalizeProblem, ReductionProblem
from .elementwise import plan_elementwise
from .normalization import plan_normalize
from .pooling import plan_pool
from .reduction import plan_leaves, plan_reduction

COMMON: Planners = {
    ElementwiseProblem: plan_elementwise,
    ReductionProblem: plan_reduction,
    LeavesProblem: plan_leaves,
    NormalizeProblem: plan_normalize,
    PoolProblem: plan_pool,
}

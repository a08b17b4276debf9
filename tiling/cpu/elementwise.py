"""Tiles an elementwise kernel as any cached device does, and says where its result goes."""

from dataclasses import replace

from ..common import elementwise
from ..problems.elementwise import ElementwisePlan, ElementwiseProblem
from ..profile import Profile


def plan_elementwise(
    problem: ElementwiseProblem, profile: Profile, strategy: str | None
) -> ElementwisePlan:
    plan = elementwise.plan_elementwise(problem, profile, strategy)
    return replace(plan, past_cache=profile.outgrows_cache(problem.traffic))

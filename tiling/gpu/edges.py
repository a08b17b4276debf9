"""Tiles message passing: as a scatter's chains, or for the dot products as a reduction of rows."""

from dataclasses import replace
from math import prod

from ..problems.edges import EdgeProblem
from ..problems.scatter import ScatterPlan
from ..profile import Profile, Shape, power_of_two_from
from . import threads
from .scatter import plan_chains

_MOST_CHAIN = 512
"""So many terms keep a float32 sum within 3e-5."""
_COLUMNS_PER_LINK = 4
"""A chain leaves a row behind. It grows with the row, so that this is a few words for each edge."""


def plan_edges(problem: EdgeProblem, profile: Profile, forced: str | None) -> ScatterPlan:
    if problem.gathers:
        return _plan_dots(problem, profile)
    chain = min(_MOST_CHAIN, power_of_two_from(problem.width) // _COLUMNS_PER_LINK)
    held = replace(problem, result_itemsize=max(4, problem.result_itemsize))
    loads = 4 if problem.keyed else 2  # Weights and their addresses take as much as a vector.
    return plan_chains(held, profile, forced, problem.features, max(profile.chain, chain), loads)


def _plan_dots(problem: EdgeProblem, profile: Profile) -> ScatterPlan:
    """A program takes some heads of some edges, and loops over the tiles of their features."""
    shape = (problem.count * problem.heads, problem.features)
    cell = threads.row_cell(shape, problem.itemsize)

    def cost(tile: Shape) -> int:
        return prod(tile) * (6 if problem.keyed else 4) * threads.held_bytes(4, cell)

    cores = profile.cores_for(2 * problem.traffic)
    tiler = threads.tiler(shape, profile, problem.itemsize, cost, cores, cell)
    tiler.grow()
    fields = tiler.plan_fields()
    plan = ScatterPlan(strategy="gather", axes=("head", "feature"), problem=problem, **fields)
    return threads.dealt_out(plan, profile, cell)

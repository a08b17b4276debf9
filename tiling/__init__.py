"""The planner: maps a problem and a device profile to tiles. Pure Python, with no JAX."""

from .devices import PROFILES
from .plan import Plan, Problem
from .profile import Profile

__all__ = ["PROFILES", "Plan", "Problem", "Profile"]

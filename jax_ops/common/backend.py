"""A back end is a table: for each kernel that it has, a function and the calls that it refuses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ..tiling import Plan, Profile

Name = Literal["pallas", "native", "xla"]
Refusal = Callable[[Any, Sequence[Any]], str | None]


class Entry(NamedTuple):
    run: Callable[..., Any]
    """Takes the operands and the kernel's attributes. All but XLA's take the `plan` too."""
    unsupported: Refusal | None = None
    """Given the plan and the types of the operands and results, why it can't serve the call."""
    run_partitioned: Callable[..., Any] | None = None
    """Replaces `run` where the compiler splits the call over devices. Only XLA's can be split."""

    def refusal(self, plan: Plan, types: Sequence[Any]) -> str | None:
        """No kernel runs for an empty plan, so none can refuse it."""
        return self.unsupported(plan, types) if self.unsupported and plan.tiles else None


def needing_whole_rows(unsupported: Refusal) -> Refusal:
    """For `normalize`, which leaves rows that one core can't take to the kernel for sums."""

    def refusal(plan: Any, types: Sequence[Any]) -> str | None:
        return unsupported(plan, types) if plan.has_whole_rows else "a row is too long for one core"

    return refusal


@dataclass(frozen=True)
class Backend:
    implementation: Name
    kernels: Mapping[str, Entry]
    compiler: Callable[[Profile, Any], tuple[str | None, str]] | None = None
    """Given the device and the compiler that was asked for: one to use, or None and the reason."""
    pallas_stand_in: Profile | None = None
    """Whose kernels are interpreted, if "pallas" is asked of this back end's device."""

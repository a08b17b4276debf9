"""Draws one call, checks it and times it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from ..agreement import DisagreementError, as_numpy, check
from ..case import OUR_XLA, OURS, Contest
from ..contenders import ON_XLA, Contender, contenders
from ..contests.derived import with_vjp
from ..measure import PEER_TOLERANCE, fastest_seconds
from .draw import Call, Draw
from .operators import OPERATORS


class Timing(NamedTuple):
    seconds: Mapping[str, float]
    """Of each contender."""
    compile_seconds: float | None = None


@dataclass(frozen=True)
class Trial:
    """These fields alone decide the call, so a new operator changes no other's calls."""

    operator: str
    seed: int
    number: int
    shrink: int = 1
    """Divides the sizes, for a rehearsal."""

    @property
    def step(self) -> bool:
        return OPERATORS[self.operator].has_step and self.number % 2 == 1

    @property
    def description(self) -> str:
        return self._drawn[0].description

    def run(self, peers: Collection[str], rounds: int, time_xla: bool) -> Timing:
        """Our XLA implementation, the definition, judges them all."""
        call, x64 = self._drawn
        with jax.enable_x64(x64):
            contest = with_vjp(call.build(), call.wrt) if self.step else call.build()
            ours, on_xla, *forms = contenders(contest, {OURS: None, **ON_XLA}, peers)
            expected = as_numpy(on_xla.result())
            magnitude = None
            if self.step and contest.gradient_magnitude:
                magnitude = np.asarray(contest.gradient_magnitude(*contest.operands))
            label = f"{OURS} against {OUR_XLA}"
            check(label, as_numpy(ours.result()), expected, contest.tolerance, magnitude)
            right = [form for form in forms if _is_right(form, contest, expected, magnitude)]
            if forms and not right:
                raise DisagreementError("no peer agrees with us")
            timed = [ours, *right, on_xla] if time_xla else [ours, *right]
            return Timing(fastest_seconds(timed, rounds), ours.compile_seconds)

    @cached_property
    def _drawn(self) -> tuple[Call, bool]:
        draw = Draw(f"{self.operator} {self.seed} {self.number}", self.step, self.shrink)
        return OPERATORS[self.operator].draw(draw), draw.x64


def _is_right(
    form: Contender, contest: Contest, expected: list[np.ndarray], magnitude: np.ndarray | None
) -> bool:
    """A peer's form is left out where it lacks the dtype, or its 16-bit sum overflows or drifts."""
    try:
        tolerance = 0 if contest.tolerance == 0 else PEER_TOLERANCE
        check(form.name, as_numpy(form.result()), expected, tolerance, magnitude)
    except (DisagreementError, NotImplementedError):
        return False
    return True

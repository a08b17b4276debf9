"""A rule is a record: which steps it matches, what it emits, and samples that prove both.

When a rule pays is not its own knowledge. The rewriter asks `core/route.py` about each kernel that
the rule emits, and the back end's cost model answers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from jax import Array

from ..core.dispatch import DispatchOptions
from .facts import Step, Value

Sample = Callable[..., Array]
"""A line of plain JAX. tests/acceleration/test_rules.py passes its arguments by name:

- `images` is (batch, height, width, channels), and `sharded_images` is that with its batch split
  over an Explicit axis.
- `table` and `ref` are (rows, width), and `updates` is (edges, width).
- `senders`, `receivers` and `weights` are (edges,).
- `read` and `write` are the index modes for a gather and for a scatter.
"""


class Condition(NamedTuple):
    holds: Callable[[Step], object]
    """It may assume that the rule's earlier conditions hold."""
    reason: str
    """What `explain` says of a step for which it doesn't hold."""
    near_miss: Sample
    """A program for which this is the first condition that doesn't hold."""
    derivative_only: bool = False
    """Whether only a step that is differentiated needs it."""


class Emit(Protocol):
    """Computes the step on kernels. It is hashable, so that equal steps are traced once."""

    def __call__(self, dispatch: DispatchOptions, /, *operands: Array) -> Array: ...

    def __hash__(self) -> int: ...


class Replacement(NamedTuple):
    emit: Emit
    operands: Sequence[Value]
    fuses_operand: bool = False
    """Whether XLA's own step would compute its large operand on the fly."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Rule:
    name: str
    family: str
    """Its name in `accelerate(kernels=...)`."""
    primitives: tuple[str, ...]
    absorbs: str | None = None
    """A primitive whose result must reach the step. Without one the rule is silent, and with one
    it is that primitive which `explain` lists as left."""
    conditions: Sequence[Condition]
    replacement: Callable[[Step], Replacement]
    operators: tuple[str, ...]
    """How the names of its kernels begin. Each of those must pay, or the step is left."""
    samples: Sequence[Sample]
    """Programs on which it must fire."""

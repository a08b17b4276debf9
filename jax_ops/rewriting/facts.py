"""What is known of a value: the step that made it, and what follows from that."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Primitive

_COPIES = {"pvary", "copy"}
_SAME_TYPE_COPIES = {"broadcast_in_dim", "convert_element_type"}
_VIEWS = {"reshape", "squeeze", "stop_gradient", *_COPIES}
UNFUSED = {
    *("dot_general", "conv_general_dilated", "sort", "scan", "while", "cond"),
    *("scatter", "scatter-add", "scatter-max", "scatter-min"),
}
"""XLA writes the results of these primitives to memory, whatever reads them."""
_FARTHEST = 6
"""How many steps back `is_downstream_of` looks. The search takes time exponential in this."""


class Value(NamedTuple):
    array: Any
    origin: "Step | None" = None
    """None for a value that was made outside the watched function, or outside `jit`."""
    is_input: bool = False
    """Whether the program is given it in memory."""

    @property
    def type(self) -> Any:
        return jax.typeof(self.array)


class Operation(NamedTuple):
    """A primitive with its parameters. It is hashable, and calling it does the step as written."""

    primitive: Primitive
    params: tuple[tuple[str, Any], ...]

    def __call__(self, *arrays: Any) -> Any:
        return self.primitive.bind(*arrays, **dict(self.params))


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """One primitive that the watched function binds."""

    primitive: Primitive
    params: Mapping[str, Any]
    operands: tuple[Value, ...]

    @property
    def name(self) -> str:
        return self.primitive.name

    @property
    def operation(self) -> Operation:
        return Operation(self.primitive, tuple(self.params.items()))

    @cached_property
    def types(self) -> list[Any]:
        return [operand.type for operand in self.operands]

    @cached_property
    def result_type(self) -> Any:
        return self.primitive.abstract_eval(*self.types, **self.params)[0]


def made_by(value: Value, name: str) -> Step | None:
    """The step that made `value`, if its primitive has this name. Copies don't count as steps."""
    step = _original(value).origin
    return step if step and step.name == name else None


def constant(value: Value) -> np.ndarray | None:
    """The number in every element, if `value` is a broadcast of one that is known already."""
    while step := made_by(value, "broadcast_in_dim"):
        value = step.operands[0]
    array = _original(value).array
    return None if isinstance(array, jax.Array) or np.ndim(array) else np.asarray(array)


def is_in_memory(value: Value) -> bool:
    """False if XLA may fuse the step that makes `value` into its reader, and never write it."""
    while (value := _original(value)).origin and value.origin.name in _VIEWS:
        value = value.origin.operands[0]
    return value.origin.name in UNFUSED if value.origin else value.is_input


def is_downstream_of(value: Value, name: str, steps: int = _FARTHEST) -> bool:
    """Whether `value` derives from this primitive's result, through arrays of as many rows."""
    if not (step := value.origin) or step.name == name:
        return step is not None
    rows = getattr(value.type, "shape", ())[:1]
    alike = (x for x in step.operands if getattr(x.type, "shape", ())[:1] == rows)
    return steps > 0 and any(is_downstream_of(x, name, steps - 1) for x in alike)


def _original(value: Value) -> Value:
    while (step := value.origin) and _is_copy(step, value.type):
        value = step.operands[0]
    return value


def _is_copy(step: Step, result: Any) -> bool:
    if step.name not in _SAME_TYPE_COPIES:
        return step.name in _COPIES
    (operand,) = step.types
    axes = tuple(range(operand.ndim))
    return (
        (operand.shape, operand.dtype) == (result.shape, result.dtype)
        and operand.sharding.spec == result.sharding.spec
        and tuple(step.params.get("broadcast_dimensions", axes)) == axes
    )

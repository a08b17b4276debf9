"""What a rule takes and gives. A rule looks at one equation, and replaces it or raises `Left`."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
from jax import Array
from jax.extend.core import JaxprEqn, Literal, Var

_FEWEST_ELEMENTS, _FEWEST_INDICES = 4096, 64

Atom = Var | Literal
Producers = Mapping[Atom, JaxprEqn]
"""The equation that computes each variable of the program, where there is one."""


class Replacement(NamedTuple):
    """`function(attributes, *operands)` has the value of the equation."""

    function: Callable[..., Array]
    attributes: Hashable
    operands: Sequence[Atom]
    absorbed: Sequence[JaxprEqn] = ()
    """Earlier equations whose work it does too. They are dropped if nothing else reads them."""


Rule = Callable[[JaxprEqn, Producers], Replacement]


class Left(Exception):
    """Says why an equation stays as it is."""


def producer(atom: Atom, producers: Producers, *names: str) -> JaxprEqn | None:
    """The equation that computes `atom`, if its primitive has one of these names."""
    equation = None if isinstance(atom, Literal) else producers.get(atom)
    return equation if equation and equation.primitive.name in names else None


def types_of(atoms: Sequence[Atom]) -> list[Any]:
    return [atom.aval for atom in atoms]


def require_enough_work(elements: int, indices: int | None = None) -> None:
    if elements < _FEWEST_ELEMENTS or (indices is not None and indices < _FEWEST_INDICES):
        raise Left("it is too small for a kernel to pay")


def require_static_shapes(equation: JaxprEqn) -> None:
    sizes = [size for type_ in types_of(equation.invars) for size in type_.shape]
    if any(map(jax.export.is_symbolic_dim, sizes)):
        raise Left("a kernel can't be planned for symbolic shapes")

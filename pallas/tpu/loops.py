"""Loops that the compiler keeps rolled, whatever their length."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from jax import Array, lax

Carry = TypeVar("Carry")
Index = Array | int


def fold(
    ranges: Sequence[tuple[Index, Index]], body: Callable[[list[Any], Carry], Carry], carry: Carry
) -> Carry:
    """Nests a loop for each (start, stop), the first outermost, around `body(indices, carry)`."""
    if not ranges:
        return body([], carry)
    (start, stop), *inner = ranges

    def rest(index: Index, carry: Carry) -> Carry:
        return fold(inner, lambda indices, carry: body([index, *indices], carry), carry)

    if isinstance(start, int) and isinstance(stop, int) and stop == start + 1:
        return rest(start, carry)
    return lax.fori_loop(start, stop, rest, carry)


def for_each(counts: Sequence[int], body: Callable[[list[Any]], None]) -> None:
    fold([(0, count) for count in counts], lambda indices, _: body(indices), None)

"""Carries back what a function writes into its arguments, as a Flax NNX module does in training.

The function is traced on copies of them, so its writes would otherwise be lost.
"""

from collections.abc import Callable, Iterator
from typing import Any

import jax


def tracking_writes(function: Callable[[Any], Any], original: Any) -> Callable[[Any], Any]:
    """Makes `function` also return, by number, the leaves that it replaced in its argument."""

    def tracked(copy: Any) -> tuple[Any, dict[int, Any]]:
        structure: Any
        before, structure = jax.tree.flatten(copy)
        result = function(copy)
        after, new_structure = jax.tree.flatten(copy)
        if new_structure != structure:
            raise TypeError("it adds to its arguments, or changes their static parts")
        writes = {i: new for i, new in enumerate(after) if new is not before[i]}
        holders = list(_holders(original)) if writes else []
        for holder in map(holders.__getitem__, writes):
            is_variable = hasattr(holder, "__setitem__") and not isinstance(holder, dict | list)
            if not is_variable or sum(other is holder for other in holders) > 1:
                raise TypeError(f"it writes to a {type(holder).__name__} among its arguments")
        return result, writes

    return tracked


def write_back(original: Any, writes: dict[int, Any]) -> None:
    holders = list(_holders(original)) if writes else []
    for number, value in writes.items():
        holders[number][...] = value


def _holders(node: Any) -> Iterator[Any]:
    """For each leaf, the node that it is a child of."""
    for child in jax.tree.leaves(node, is_leaf=lambda child: child is not node):
        yield from [node] if jax.tree_util.all_leaves([child]) else _holders(child)

"""Traces a function whose arguments and results are pytrees of anything, such as modules."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray

_ARRAYS = (jax.Array, np.ndarray, np.number, np.bool_, jax.ShapeDtypeStruct, ShapedArray)


def split_arrays(tree: Any) -> tuple[list[Any], Callable[[Iterable[Any]], Any]]:
    """The leaves that are arrays, and a function that puts others in their places."""
    leaves, structure = jax.tree.flatten(tree)
    count = len(leaves)
    others = {i: leaf for i, leaf in enumerate(leaves) if not isinstance(leaf, _ARRAYS)}

    def rebuild(arrays: Iterable[Any]) -> Any:
        arrays = iter(arrays)
        leaves = [others[i] if i in others else next(arrays) for i in range(count)]
        return jax.tree.unflatten(structure, leaves)

    return [leaf for i, leaf in enumerate(leaves) if i not in others], rebuild

"""One small valid call of each public operator, to vary an argument at a time."""

from typing import NamedTuple

import jax
import numpy as np

import jax_ops
from tests.support import whole_numbers


class Call(NamedTuple):
    name: str
    arrays: dict
    attributes: dict
    result: tuple
    """The shape of the first result."""

    def __call__(self, **changes):
        return getattr(jax_ops, self.name)(**{**self.arrays, **self.attributes, **changes})

    def of_arrays(self, **changes):
        """The call as a function of its arrays, and those arrays."""
        arrays = {name: changes.pop(name, array) for name, array in self.arrays.items()}
        return lambda arrays: self(**arrays, **changes), arrays

    def eval_shape(self, **changes):
        return jax.eval_shape(*self.of_arrays(**changes))


def floats(*shape):
    return whole_numbers(shape, seed=len(shape))


def indices(*shape):
    return np.random.default_rng(0).integers(0, 4, shape, np.int32)


def _pooling_calls(rank):
    x, y = floats(2, 3, *(4,) * rank), floats(2, 3, *(2,) * rank)
    argmax = 2 * np.indices(y.shape, np.int32)[2:]
    argmax = np.ravel_multi_index(tuple(argmax), (4,) * rank).astype(np.int32)
    window, pool = {"kernel_size": 2}, f"max_pool{rank}d"
    yield Call(pool, {"x": x}, window, y.shape)
    yield Call(f"{pool}_with_argmax", {"x": x}, window, y.shape)
    yield Call(f"{pool}_grad_with_argmax", {"x": x, "grad": y, "argmax": argmax}, window, x.shape)
    yield Call(f"max_unpool{rank}d", {"y": y, "argmax": argmax}, window, x.shape)


def _calls():
    x = floats(4, 6)
    yield Call("l2_loss", {"x": x}, {}, (1,))
    yield Call("euclidean_norm", {"x": x}, {"axis": 1}, (4,))
    yield Call("threshold_grad", {"grad": floats(3, 1, 6), "x": x}, {}, (3, 4, 6))
    yield Call("threshold", {"x": x}, {}, (4, 6))
    yield Call("relu", {"x": x}, {}, (4, 6))
    yield Call("tree_l2_loss", {"tree": x}, {}, ())
    yield Call("global_norm", {"tree": x}, {}, ())
    yield Call("clip_by_global_norm", {"tree": x}, {"max_norm": 1.0}, (4, 6))
    for rank in (1, 2, 3):
        yield from _pooling_calls(rank)
    for mode in ("max", "min"):
        arrays = {"ref": floats(4, 5, 6), "indices": indices(4, 2), "updates": x}
        yield Call(f"scatter_nd_{mode}", arrays, {}, (4, 5, 6))
        arrays = {"data": x, "segment_ids": indices(4)}
        yield Call(f"segment_{mode}", arrays, {"num_segments": 5}, (5, 6))


CALLS = {call.name: call for call in _calls()}

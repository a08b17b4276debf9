"""Every load and store of the GPU kernels goes through a `Buffer`."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from . import triton

Mask = Array | None
"""The lanes that take part. None is all of them, and costs nothing."""


def all_of(*masks: Mask) -> Mask:
    result = None
    for mask in masks:
        if mask is not None:
            result = mask if result is None else result & mask
    return result


def one_per_thread(offsets: Array) -> Array:
    """Keeps a store from being vectorised.

    Triton lays out loads like the store that they feed. Were a thread to store four neighbours, the
    scalar loads of neighbouring threads would lie four times as far apart.
    """
    return triton.api.max_contiguous(offsets, (1,) * offsets.ndim)


class Buffer:
    """A whole array in device memory, addressed by the int32 offsets of its elements.

    Kernels use no BlockSpec, since a partial block would read and write out of bounds.
    """

    def __init__(self, ref: Any) -> None:
        self.ref = ref
        self.dtype: np.dtype = ref.dtype
        self.size: int = ref.size

    def load(self, offsets: Array, mask: Mask, other: ArrayLike = 0) -> Array:
        """Lanes that are masked out get `other`."""
        if mask is None:
            return self._load(offsets, None, None)
        offsets, mask = jnp.broadcast_arrays(offsets, mask)
        return self._load(offsets, mask, lax.full(offsets.shape, other, self.dtype))

    def store(self, offsets: Array, values: Array, mask: Mask) -> None:
        """`offsets` has a lane for each element, since none may be stored twice."""
        values = jnp.broadcast_to(values.astype(self.dtype), offsets.shape)
        self._store(offsets, values, None if mask is None else jnp.broadcast_to(mask, values.shape))

    def _load(self, offsets: Array, mask: Mask, other: Array | None) -> Array:
        return triton.api.load(self.ref.at[offsets], mask=mask, other=other)

    def _store(self, offsets: Array, values: Array, mask: Mask) -> None:
        triton.api.store(self.ref.at[offsets], values, mask=mask)


class InterpretedBuffer(Buffer):
    def _store(self, offsets: Array, values: Array, mask: Mask) -> None:
        # The interpreter has a masked lane write back what it read, over another lane's store.
        super()._store(self._dropping(offsets, mask), values, None)

    def _dropping(self, offsets: Array, mask: Mask) -> Array:
        """Sends the masked lanes past the end, where the interpreter drops a store."""
        if mask is None:
            return offsets
        return lax.select(mask, offsets, lax.full_like(offsets, self.size))


class CheckedBuffer(InterpretedBuffer):
    """Records what the interpreter would forgive and a GPU would not.

    `strayed` is set by an access out of bounds, and `stores` counts the stores to each element.
    """

    def __init__(self, ref: Any, strayed: Any, stores: Any = None) -> None:
        super().__init__(ref)
        self.strayed, self.stores = strayed, stores

    def _load(self, offsets: Array, mask: Mask, other: Array | None) -> Array:
        self._check(offsets, mask)
        return super()._load(offsets, mask, other)

    def _store(self, offsets: Array, values: Array, mask: Mask) -> None:
        self._check(offsets, mask)
        self.stores[...] = self.stores[...].at[self._dropping(offsets, mask)].add(1, mode="drop")
        super()._store(offsets, values, mask)

    def _check(self, offsets: Array, mask: Mask) -> None:
        outside = offsets.astype(np.uint32) >= np.uint32(self.size)
        self.strayed[...] |= jnp.any(outside if mask is None else outside & mask)

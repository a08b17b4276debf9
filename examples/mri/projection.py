"""A maximum-intensity projection from any angle, as one scatter."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

import jax_ops


@partial(jax.jit, static_argnames="size")
def project(volume: Array, turn: float, tilt: float, size: int, fade: float = 0) -> Array:
    """Turns the volume about its first axis, tilts it, and keeps each ray's maximum.

    The angles are in degrees. The image has `size` pixels a side, each as wide as a voxel.
    Voxels dim by `fade` over that many voxels of depth, which shows what lies in front.
    """
    turn_, tilt_ = jnp.radians(turn), jnp.radians(tilt)
    z, y, x = jnp.meshgrid(*(jnp.arange(n) - (n - 1) / 2 for n in volume.shape), indexing="ij")
    across = x * jnp.cos(turn_) + y * jnp.sin(turn_)
    away = y * jnp.cos(turn_) - x * jnp.sin(turn_)
    up = z * jnp.cos(tilt_) + away * jnp.sin(tilt_)
    depth = away * jnp.cos(tilt_) - z * jnp.sin(tilt_)
    brightness = volume * (1 - fade * depth / size)
    pixels = jnp.floor(jnp.stack([up, across], axis=-1) + size / 2).astype(jnp.int32)
    # Voxels that land outside the image, on either side, are dropped.
    return jax_ops.scatter_nd_max(jnp.zeros((size, size), volume.dtype), pixels, brightness)

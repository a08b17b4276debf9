"""A small 3-D U-Net: a path at half the resolution adds context to the fine features."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from ..training import Layer, Layers

BATCH, PATCH, CLASSES = 4, 16, 3
LAYER_SHAPES = [(3, 3, 3, 1, 8), (3, 3, 3, 8, 16), (3, 3, 3, 16, 8), (3, 3, 3, 8, 8), (8, CLASSES)]


def convolve(layer: Layer, x: Array) -> Array:
    """A 3-D convolution, as a 2-D one of stacked slices, which XLA runs far faster on a CPU."""
    depth = x.shape[1]
    padded = jnp.pad(x, [(0, 0), (1, 1), (0, 0), (0, 0), (0, 0)])
    stacks = jnp.concatenate([padded[:, k : k + depth] for k in range(3)], axis=-1)
    weights, layouts = jnp.concatenate(layer.weights, axis=2), ("NHWC", "HWIO", "NHWC")
    y = lax.conv_general_dilated(
        lax.collapse(stacks, 0, 2), weights, (1, 1), "SAME", dimension_numbers=layouts
    )
    return y.reshape(*x.shape[:-1], -1) + layer.bias


def network(
    ops: Any, layers: Layers, scans: Array, convolve: Callable[[Layer, Array], Array] = convolve
) -> Array:
    """The logits of each voxel of a batch of volumes, whose sides are even."""
    encode, widen, narrow, decode, classify = layers
    fine = ops.relu(convolve(encode, scans[..., None]))
    coarse = ops.max_pool3d(fine, 2, stride=2, data_format="NDHWC")
    coarse = ops.relu(convolve(widen, coarse))
    coarse = ops.relu(convolve(narrow, coarse))
    # Unpooling with the encoder's argmax, as SegNet does, scores a little lower on this scan.
    fine += coarse.repeat(2, axis=1).repeat(2, axis=2).repeat(2, axis=3)
    return ops.relu(convolve(decode, fine)) @ classify.weights + classify.bias

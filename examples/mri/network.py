"""A small 3-D network, whose decoder unpools with the encoder's indices as SegNet's does."""

from typing import Any

from jax import Array, lax

from ..training import Layer, Layers

BATCH, PATCH, CLASSES = 4, 16, 3
LAYER_SHAPES = [(3, 3, 3, 1, 8), (3, 3, 3, 8, 16), (3, 3, 3, 16, 8), (3, 3, 3, 8, 8), (8, CLASSES)]

_LAYOUT = "NDHWC"


def network(ops: Any, layers: Layers, scans: Array) -> Array:
    """The logits of each voxel of a batch of volumes, whose sides are even."""
    encode, widen, narrow, decode, classify = layers
    fine = ops.relu(_convolve(encode, scans[..., None]))
    coarse, argmax = ops.max_pool3d_with_argmax(fine, 2, data_format=_LAYOUT)
    coarse = ops.relu(_convolve(widen, coarse))
    coarse = ops.relu(_convolve(narrow, coarse))
    fine += ops.max_unpool3d(coarse, argmax, 2, data_format=_LAYOUT)
    return ops.relu(_convolve(decode, fine)) @ classify.weights + classify.bias


def _convolve(layer: Layer, x: Array) -> Array:
    layouts = (_LAYOUT, "DHWIO", _LAYOUT)
    y = lax.conv_general_dilated(x, layer.weights, (1, 1, 1), "SAME", dimension_numbers=layouts)
    return y + layer.bias

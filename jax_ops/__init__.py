"""Fast, differentiable operators for JAX.

Every operator takes `implementation=`: None for the platform's kernel, with XLA where that can't
serve the call; or "native", "pallas" or "xla", which raise NotImplementedError and never fall back.
"""

from .explanation import explain
from .ops.elementwise import relu, threshold, threshold_grad
from .ops.pooling import max_pool3d, max_pool3d_grad_with_argmax, max_pool3d_with_argmax
from .ops.pooling_1d_2d import (
    max_pool1d,
    max_pool1d_grad_with_argmax,
    max_pool1d_with_argmax,
    max_pool2d,
    max_pool2d_grad_with_argmax,
    max_pool2d_with_argmax,
)
from .ops.reduction import euclidean_norm, l2_loss, normalize
from .ops.scatter import scatter_nd_add, scatter_nd_max, scatter_nd_min
from .ops.segments import segment_max, segment_min
from .ops.trees import clip_by_global_norm, global_norm, tree_l2_loss
from .ops.unpooling import max_unpool1d, max_unpool2d, max_unpool3d

__version__ = "0.1.0"

__all__ = [
    "clip_by_global_norm",
    "euclidean_norm",
    "explain",
    "global_norm",
    "l2_loss",
    "max_pool1d",
    "max_pool1d_grad_with_argmax",
    "max_pool1d_with_argmax",
    "max_pool2d",
    "max_pool2d_grad_with_argmax",
    "max_pool2d_with_argmax",
    "max_pool3d",
    "max_pool3d_grad_with_argmax",
    "max_pool3d_with_argmax",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "normalize",
    "relu",
    "scatter_nd_add",
    "scatter_nd_max",
    "scatter_nd_min",
    "segment_max",
    "segment_min",
    "threshold",
    "threshold_grad",
    "tree_l2_loss",
]

"""Models as the users of Flax, Equinox and jraph write them, with no call of jax-ops.

Each builder returns a loss, the parameters, and the loss's other arguments. The first axis of those
is split over all the devices, on an Auto axis.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

Problem = tuple[Callable[..., Array], Any, tuple[Any, ...]]


def cross_entropy(logits: Array, labels: Array) -> Array:
    return -(jax.nn.one_hot(labels, logits.shape[-1]) * jax.nn.log_softmax(logits)).sum(-1).mean()

"""Graph networks of two layers, which label the nodes of a graph with unsorted edges."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jax import Array

from ..data import normal, on_device, row_indices
from . import Problem, cross_entropy

_FEATURES, _HEADS, _CLASSES = 64, 4, 8
Layer = Callable[[Array], Callable[[jraph.GraphsTuple], jraph.GraphsTuple]]
"""Makes a layer of its weights."""


def convolution(weights: Array) -> Any:
    return jraph.GraphConvolution(lambda nodes: nodes @ weights[0])


def attention(weights: Array) -> Any:
    def logits(sent: Array, received: Array, _: None) -> Array:
        to_sender, to_receiver = weights[1:, 0].reshape(2, _HEADS, -1)
        scores = (sent * to_sender + received * to_receiver).sum(-1, keepdims=True)
        return jax.nn.leaky_relu(scores)

    return jraph.GAT(lambda nodes: (nodes @ weights[0]).reshape(len(nodes), _HEADS, -1), logits)


def edge_network(weights: Array) -> Any:
    """Each edge has a dense layer, so its messages must exist."""
    return jraph.GraphNetwork(
        lambda _, sent, received, __: jax.nn.relu((sent - received) @ weights[0]),
        lambda own, _, received, __: own @ weights[1] + received @ weights[2],
    )


def on_graph(layer: Layer, nodes: int, edges: int) -> Problem:
    sizes = np.array([nodes], np.int32), np.array([edges], np.int32)

    def loss(params: Any, x: Array, labels: Array, senders: Array, receivers: Array) -> Array:
        for weights in params["layers"]:
            graph = jraph.GraphsTuple(x, None, receivers, senders, None, *sizes)
            x = jax.nn.relu(layer(weights)(graph).nodes)
        return cross_entropy(jnp.dot(x, params["head"]), labels)

    layers = [normal((3, _FEATURES, _FEATURES), seed=seed, scale=0.1) for seed in (1, 2)]
    params = {"layers": layers, "head": normal((_FEATURES, _CLASSES), scale=0.1)}
    ends = map(on_device, np.random.default_rng(0).integers(nodes, size=(2, edges), dtype=np.int32))
    return loss, params, (normal((nodes, _FEATURES)), row_indices(nodes, _CLASSES), *ends)

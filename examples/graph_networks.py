"""GraphSAGE and GAT, on the operators in `ops`."""

from itertools import pairwise
from typing import Any, NamedTuple

import jax
from jax import Array

from .training import Layers


class Graph(NamedTuple):
    features: Any
    senders: Any
    receivers: Any


def sage_shapes(*widths: int) -> list[tuple[int, ...]]:
    """Each layer has one matrix for a node's own features, and one for its neighbours' mean."""
    *convolutions, last = pairwise(widths)
    return [*((2, *shape) for shape in convolutions), last]


def sage(ops: Any, layers: Layers, graph: Graph) -> Array:
    x, (*convolutions, last) = graph.features, layers
    for (of_own, of_neighbours), bias in convolutions:
        mean = ops.segment_mean(x, graph.receivers, len(x), sources=graph.senders)
        x = jax.nn.relu(x @ of_own + mean @ of_neighbours + bias)
    return x @ last.weights + last.bias


def attention_shapes(heads: int, *widths: int) -> list[tuple[int, ...]]:
    """Each layer has a matrix, and then a vector for each end of an edge and each head."""
    *convolutions, last = pairwise(widths)
    pairs = ([shape, (2, heads, shape[1] // heads)] for shape in convolutions)
    return [*(shape for pair in pairs for shape in pair), last]


def attention(ops: Any, layers: Layers, graph: Graph) -> Array:
    x, senders, receivers = graph
    *convolutions, last = layers
    for project, (vectors, _) in zip(convolutions[::2], convolutions[1::2], strict=True):
        x = (x @ project.weights).reshape(len(x), *vectors.shape[1:])
        sent, received = ((x * vector).sum(-1) for vector in vectors)
        logits = jax.nn.leaky_relu(sent[senders] + received[receivers], 0.2)
        weights = ops.segment_softmax(logits, receivers, len(x))
        x = ops.segment_sum(x, receivers, len(x), sources=senders, weights=weights)
        x = jax.nn.relu(x.reshape(len(x), -1) + project.bias)
    return x @ last.weights + last.bias

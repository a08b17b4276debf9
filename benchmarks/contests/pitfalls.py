"""Programs in plain JAX on which a kernel, put in carelessly, is much slower than XLA."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..data import normal, row_indices


class Pitfall(NamedTuple):
    function: Callable[..., Array]
    operands: tuple[Any, ...]
    trains: bool = False
    """Whether the gradient in the first operand is taken, with `accelerate` inside it."""
    donates: bool = False


def _edges(count: int, nodes: int) -> tuple[Array, Array]:
    return row_indices(count, nodes, seed=1), row_indices(count, nodes)


def _weights(count: int, width: int) -> list[Array]:
    return [normal((width, width), seed=seed, scale=width**-0.5) for seed in range(count)]


def _max_pool(x: Array, size: int) -> Array:
    return lax.reduce_window(x, -np.inf, lax.max, (1, size, size, 1), (1, 2, 2, 1), "SAME")


def recurrent_lookups() -> Pitfall:
    def loss(params: Any, tokens: Array) -> Array:
        table, (gate, candidate) = params

        def cell(state: Array, ids: Array) -> tuple[Array, None]:
            x = jnp.take(table, ids, axis=0) + state
            return state + jax.nn.sigmoid(x @ gate) * (jnp.tanh(x @ candidate) - state), None

        return jnp.square(lax.scan(cell, jnp.zeros((tokens.shape[1], 64)), tokens)[0]).mean()

    tokens = row_indices(40 * 256, 200_000).reshape(40, 256)
    return Pitfall(loss, ((normal((200_000, 64)), _weights(2, 64)), tokens), trains=True)


def many_lookups() -> Pitfall:
    def loss(table: Array, ids: Array) -> Array:
        return jnp.stack([jnp.tanh(table[field]).mean() for field in ids]).sum()

    ids = row_indices(8 * 4096, 200_000).reshape(8, -1)
    return Pitfall(loss, (normal((200_000, 64)), ids), trains=True)


def sparse_product(rows: int, entries: int) -> Pitfall:
    def product(x: Array, values: Array, columns: Array, ids: Array) -> Array:
        return jax.ops.segment_sum(values * x[columns], ids, rows)

    return Pitfall(product, (normal((rows,)), normal((entries,)), *_edges(entries, rows)))


def window(shape: tuple[int, ...], size: int, is_max: bool) -> Pitfall:
    sizes, (start, combine) = (1,) * (len(shape) - 1) + (size,), (0.0, lax.add)
    if is_max:
        start, combine = -np.inf, lax.max
    return Pitfall(
        lambda x: lax.reduce_window(x, start, combine, sizes, (1,) * len(shape), "VALID"),
        (normal(shape),),
    )


def pool_of_relu(size: int) -> Pitfall:
    return Pitfall(lambda x: _max_pool(jax.nn.relu(x), size), (normal((16, 112, 112, 64)),))


def cnn_on_one_image() -> Pitfall:
    def network(filters: list[Array], x: Array) -> Array:
        for weights in filters:
            layouts = ("NHWC", "HWIO", "NHWC")
            x = lax.conv_general_dilated(x, weights, (1, 1), "SAME", dimension_numbers=layouts)
            x = _max_pool(jax.nn.relu(x), 2)
        return x.mean((1, 2))

    filters = [normal((3, 3, *pair), scale=0.1) for pair in ((3, 32), (32, 64), (64, 64))]
    return Pitfall(network, (filters, normal((1, 224, 224, 3))))


def donated_table() -> Pitfall:
    return Pitfall(
        lambda table, ids, rows: table.at[ids].add(rows, mode="promise_in_bounds"),
        (normal((200_000, 64)), row_indices(256, 200_000), normal((256, 64))),
        donates=True,
    )


def _network(layer: Callable[..., Array], weights: list[Array], x: Array, *edges: Array) -> Array:
    for matrix in weights:
        x = jax.nn.relu(layer(x @ matrix, *edges))
    return jnp.square(x).mean()


def _convolution(x: Array, senders: Array, receivers: Array) -> Array:
    return jax.ops.segment_sum(x[senders], receivers, len(x)) / 4


def small_graphs(trains: bool) -> Pitfall:
    def loss(weights: list[Array], *graphs: Array) -> Array:
        return jax.vmap(partial(_network, _convolution, weights))(*graphs).mean()

    edges = (ends.reshape(512, -1) for ends in _edges(512 * 120, 30))
    return Pitfall(loss, (_weights(2, 32), normal((512, 30, 32)), *edges), trains)


def gcn_of_coras_size() -> Pitfall:
    def layer(x: Array, senders: Array, receivers: Array) -> Array:
        scale = lax.rsqrt(1 + jax.ops.segment_sum(jnp.ones(len(senders)), receivers, len(x)))
        norms = scale[senders] * scale[receivers]
        return jax.ops.segment_sum(norms[:, None] * x[senders], receivers, len(x))

    operands = _weights(2, 64), normal((2708, 64)), *_edges(13_264, 2708)
    return Pitfall(partial(_network, layer), operands, trains=True)


def gine() -> Pitfall:
    def layer(x: Array, features: Array, senders: Array, receivers: Array) -> Array:
        return x + jax.ops.segment_sum(jax.nn.relu(x[senders] + features), receivers, len(x)) / 16

    operands = _weights(3, 128), normal((10_000, 128)), normal((160_000, 128))
    return Pitfall(partial(_network, layer), (*operands, *_edges(160_000, 10_000)), trains=True)


def schnet() -> Pitfall:
    def loss(weights: list[Array], x: Array, distances: Array, *edges: Array) -> Array:
        basis = jnp.exp(-jnp.square(distances[:, None] - jnp.linspace(-3, 3, 64)))
        cutoff = jnp.cos(distances)[:, None]
        for of_basis, of_atoms in zip(weights[::2], weights[1::2], strict=True):
            messages = (x @ of_atoms)[edges[0]] * jax.nn.softplus(basis @ of_basis) * cutoff
            x += jnp.tanh(jax.ops.segment_sum(messages, edges[1], len(x)))
        return jnp.square(x).mean()

    operands = _weights(6, 64), normal((5000, 64)), normal((100_000,)), *_edges(100_000, 5000)
    return Pitfall(loss, operands, trains=True)


def pair_forces() -> Pitfall:
    def energy(positions: Array, senders: Array, receivers: Array) -> Array:
        squares = jnp.square(positions[senders] - positions[receivers]).sum(-1) + 1
        return jax.ops.segment_sum(squares**-6 - squares**-3, receivers, len(positions)).sum()

    return Pitfall(energy, (normal((20_000, 3)), *_edges(1_000_000, 20_000)), trains=True)


def resampling() -> Pitfall:
    def loss(image: Array, coordinates: Array) -> Array:
        return jnp.square(jax.scipy.ndimage.map_coordinates(image, [*coordinates], 1)).mean()

    return Pitfall(loss, (normal((512, 512)), 256 + normal((2, 512, 512), scale=80)), trains=True)


PROGRAMS: dict[str, Callable[[], Pitfall]] = {
    "an embedding in a recurrent cell, 40 steps": recurrent_lookups,
    "8 lookups in one table": many_lookups,
    "10,000 entries into 5 million": partial(sparse_product, 5_000_000, 10_000),
    "a sparse matrix of a million rows and entries, times a vector": partial(
        sparse_product, 10**6, 10**6
    ),
    "a moving sum of 500": partial(window, (100_000,), 500, False),
    "a moving maximum of 500": partial(window, (100_000,), 500, True),
    "a maximum over 5 channels": partial(window, (8, 56, 56, 64), 5, True),
    "a 2 x 2 pool of a relu": partial(pool_of_relu, 2),
    "a 3 x 3 pool of a relu": partial(pool_of_relu, 3),
    "a CNN on one image": cnn_on_one_image,
    "256 rows into a donated table": donated_table,
    "512 graphs of 30 nodes": partial(small_graphs, False),
    "512 graphs of 30 nodes, training": partial(small_graphs, True),
    "a GCN of Cora's size": gcn_of_coras_size,
    "GINE": gine,
    "SchNet": schnet,
    "forces between a million pairs": pair_forces,
    "the gradient of map_coordinates": resampling,
}

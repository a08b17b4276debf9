"""Unedited models of Flax, Equinox and jraph."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_ops import accelerate
from tests.support import normal, require

from .harness import EDGES, NODES, WIDTH, assert_equal, graph, left, replaced

X = normal((8, 32, 32, 3))
WINDOWS = {"reduce_window_max", "reduce_window_sum"}


def check_step(loss, *arguments, grad=jax.value_and_grad):
    fast = grad(accelerate(loss))
    assert_equal(jax.jit(fast)(*arguments), jax.jit(grad(loss))(*arguments))
    return replaced(fast, *arguments)


def test_flax_linen():
    nn = require("flax.linen")

    class Network(nn.Module):
        @nn.compact
        def __call__(self, x, tokens):
            x = nn.max_pool(nn.relu(nn.Conv(16, (3, 3))(x)), (3, 3), (2, 2), "SAME")
            x = nn.avg_pool(x, (2, 2), padding=((0, 1), (1, 1)), count_include_pad=False)
            return (x**2).mean() + jnp.sin(nn.Embed(NODES, WIDTH)(tokens)).mean()

    network, tokens = Network(), graph()[1].reshape(8, -1)
    params = jax.jit(network.init)(jax.random.key(0), X, tokens)
    assert check_step(network.apply, params, X, tokens) == {*WINDOWS, "gather"}


def test_flax_nnx_keeps_its_running_statistics_and_random_state():
    nnx = require("flax.nnx")

    def loss(model, x):
        return (nnx.max_pool(model(x), (2, 2), (2, 2)) ** 2).mean()

    def trained(loss):
        rngs = nnx.Rngs(0)
        layers = [
            nnx.Linear(3, 16, rngs=rngs),
            nnx.BatchNorm(16, rngs=rngs, use_fast_variance=False),
        ]
        model = nnx.Sequential(*layers, nnx.Dropout(0.5, rngs=rngs))
        step = nnx.jit(nnx.value_and_grad(loss))
        losses = [step(model, X + 1)[0] for _ in range(2)]
        return losses, jax.tree.leaves(nnx.state(model, (nnx.BatchStat, nnx.RngCount))), model

    *results, model = trained(accelerate(loss))
    assert_equal(results, [*trained(loss)[:2]])
    assert replaced(accelerate(loss), model, X) == {"reduce_window_max"}


def test_equinox():
    eqx = require("equinox")
    layers = [eqx.nn.Conv2d(3, 16, 3, padding=1, key=jax.random.key(0)), eqx.nn.Lambda(jax.nn.relu)]
    layers += [eqx.nn.MaxPool2d(3, 2, 1, use_ceil=True), eqx.nn.AvgPool2d(2, 2)]
    model, x = eqx.nn.Sequential(layers), np.moveaxis(X, -1, 1)

    def loss(model, x):
        return (jax.vmap(model)(x) ** 2).mean()

    fast, plain = map(eqx.filter_value_and_grad, (accelerate(loss), loss))
    assert_equal(eqx.filter_jit(fast)(model, x), eqx.filter_jit(plain)(model, x))
    assert replaced(fast, model, x) == WINDOWS


@pytest.mark.parametrize(
    "name", ["convolution", "attention", pytest.param("network", marks=pytest.mark.slow)]
)
def test_jraph(name):
    jraph = require("jraph")
    nodes, senders, receivers = graph()
    sizes = np.int32([NODES]), np.int32([EDGES])
    graphs = jraph.GraphsTuple(nodes, None, receivers, senders, None, *sizes)

    def loss(weights, graphs):
        def dense(x):
            return jnp.tanh(x @ weights)

        layer = {
            "convolution": jraph.GraphConvolution(dense, add_self_edges=True),
            "attention": jraph.GAT(
                lambda x: dense(x).reshape(NODES, 4, -1),
                lambda sent, received, _: (sent * received).sum(-1, keepdims=True),
            ),
            "network": jraph.GraphNetwork(
                lambda _, sent, received, __: dense(sent - received),
                lambda own, sent, received, _: dense(own + sent + received),
                aggregate_edges_for_nodes_fn=jraph.segment_max,
            ),
        }[name]
        return (layer(graphs).nodes ** 2).mean()

    weights = 0.1 * normal((WIDTH, WIDTH))
    assert ("scatter-max" if name == "network" else "scatter-add") in check_step(
        loss, weights, graphs
    )
    assert all("small" in reason for reason in left(accelerate(loss), weights, graphs).values())

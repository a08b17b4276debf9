"""A Flax NNX model, trained with Optax through the pooling, weight decay and clipping."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np

import jax_ops
from tests.support import normal, only, require

nnx, optax = require("flax.nnx"), require("optax")


class Classifier(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.convolve = nnx.Conv(1, 6, (3, 3), rngs=rngs)
        self.classify = nnx.Linear(6, 2, rngs=rngs)

    def __call__(self, x, relu, pool):
        return self.classify(pool(relu(self.convolve(x))).mean((1, 2)))


def bars(count=32):
    """Noisy images of a bar, which lies along a row in one class and a column in the other."""
    images, labels = 0.2 * normal((count, 9, 9, 1)), np.arange(count) % 2
    images[np.arange(count), np.arange(count) % 9] += 1
    return np.where(labels[:, None, None, None], images, images.swapaxes(1, 2)), labels


def train(relu, pool, decay, clip, steps=60):
    model = Classifier()
    optimizer = nnx.Optimizer(model, optax.sgd(0.5), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer, images, labels):
        def loss_of(model):
            logits = model(images, relu, pool)
            loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
            return loss + 1e-3 * decay(nnx.state(model, nnx.Param))

        loss, gradients = nnx.value_and_grad(loss_of)(model)
        gradients, norm = clip(gradients)
        optimizer.update(model, gradients)
        return loss, norm

    return np.array([step(model, optimizer, *bars()) for _ in range(steps)]).T


@only("native")
def test_training_follows_flax_and_optax(backend):
    dispatch, max_norm = {"implementation": backend.dispatch}, 0.3
    losses, norms = train(
        relu=partial(jax_ops.relu, **dispatch),
        pool=lambda x: jax_ops.max_pool2d(x, 3, 2, "SAME", data_format="NHWC", **dispatch),
        decay=partial(jax_ops.tree_l2_loss, **dispatch),
        clip=lambda tree: jax_ops.clip_by_global_norm(tree, max_norm, **dispatch),
    )
    assert losses[-1] < losses[0] / 5
    assert norms.min() < max_norm < norms.max()

    theirs = train(
        relu=nnx.relu,
        pool=lambda x: nnx.max_pool(x, (3, 3), (2, 2), "SAME"),
        decay=lambda tree: sum(jnp.sum(x * x) / 2 for x in jax.tree.leaves(tree)),
        clip=lambda tree: (
            optax.clip_by_global_norm(max_norm).update(tree, optax.EmptyState())[0],
            optax.tree.norm(tree),
        ),
        steps=10,
    )
    chex.assert_trees_all_close((losses[:10], norms[:10]), tuple(theirs), rtol=1e-3)

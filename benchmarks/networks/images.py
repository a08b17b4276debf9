"""Convolutional networks, and a transformer."""

from typing import Any

import equinox as eqx
import flax.linen as nn
import jax
from jax import Array

from ..data import normal, row_indices
from . import Problem, cross_entropy

_CLASSES, _WORDS = 10, 8000


class Digits(nn.Module):
    """The usual small network for MNIST, with windows that don't overlap."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = nn.max_pool(nn.relu(nn.Conv(32, (3, 3))(x)), (2, 2), (2, 2))
        x = nn.avg_pool(nn.relu(nn.Conv(64, (3, 3))(x)), (2, 2), (2, 2))
        return nn.Dense(_CLASSES)(nn.relu(nn.Dense(256)(x.reshape(len(x), -1))))


class Small(nn.Module):
    """Three stages for small colour images, with windows that overlap."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for features, pool in [(32, nn.max_pool), (32, nn.avg_pool), (64, nn.avg_pool)]:
            x = pool(nn.relu(nn.Conv(features, (3, 3))(x)), (3, 3), (2, 2), "SAME")
        return nn.Dense(_CLASSES)(x.reshape(len(x), -1))


class ResNet18(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        def normed(x: Array, features: int, size: int, stride: int = 1) -> Array:
            x = nn.Conv(features, (size, size), stride, use_bias=False)(x)
            return nn.BatchNorm(use_running_average=False)(x)

        x = nn.max_pool(nn.relu(normed(x, 64, 7, 2)), (3, 3), (2, 2), "SAME")
        for features in (64, 64, 128, 128, 256, 256, 512, 512):
            stride = features // x.shape[-1]
            y = normed(nn.relu(normed(x, features, 3, stride)), features, 3)
            x = nn.relu(y + (x if stride == 1 else normed(x, features, 1, stride)))
        return nn.Dense(_CLASSES)(x.mean((1, 2)))


class Transformer(nn.Module):
    """It classifies texts. Only its embedding's gradient is a scatter."""

    @nn.compact
    def __call__(self, tokens: Array) -> Array:
        x = nn.Embed(_WORDS, 128)(tokens)
        x += self.param("positions", nn.initializers.normal(), x.shape[1:])
        for _ in range(2):
            x += nn.MultiHeadAttention(4, use_bias=False)(nn.LayerNorm()(x))
            x += nn.Dense(128)(nn.gelu(nn.Dense(512)(nn.LayerNorm()(x))))
        return nn.Dense(_CLASSES)(x.mean(1))


def _of_flax(model: nn.Module, x: Array) -> Problem:
    variables = dict(jax.jit(model.init)(jax.random.key(0), x))
    params = variables.pop("params")

    def loss(params: Any, x: Array, labels: Array) -> Array:
        logits, _ = model.apply({"params": params, **variables}, x, mutable=["batch_stats"])
        return cross_entropy(logits, labels)

    return loss, params, (x, row_indices(len(x), _CLASSES))


def digits() -> Problem:
    return _of_flax(Digits(), normal((128, 28, 28, 1)))


def small() -> Problem:
    return _of_flax(Small(), normal((128, 32, 32, 3)))


def resnet() -> Problem:
    return _of_flax(ResNet18(), normal((8, 128, 128, 3)))


def transformer() -> Problem:
    return _of_flax(Transformer(), row_indices(16 * 128, _WORDS).reshape(16, 128))


def small_in_equinox() -> Problem:
    keys, layers = jax.random.split(jax.random.key(0), 4), list[Any]()
    stages = [(3, 32, eqx.nn.MaxPool2d), (32, 32, eqx.nn.AvgPool2d), (32, 64, eqx.nn.AvgPool2d)]
    for key, (inputs, features, pool) in zip(keys, stages, strict=False):
        convolution = eqx.nn.Conv2d(inputs, features, 3, padding=1, key=key)
        layers += [convolution, eqx.nn.Lambda(jax.nn.relu), pool(3, 2, 1)]
    layers += [eqx.nn.Lambda(jax.numpy.ravel), eqx.nn.Linear(1024, _CLASSES, key=keys[-1])]
    params, static = eqx.partition(eqx.nn.Sequential(layers), eqx.is_array)

    def loss(params: Any, x: Array, labels: Array) -> Array:
        return cross_entropy(jax.vmap(eqx.combine(params, static))(x), labels)

    return loss, params, (normal((128, 3, 32, 32)), row_indices(128, _CLASSES))

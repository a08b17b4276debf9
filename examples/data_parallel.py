"""Data-parallel training, with the kernels running on every device's share of the batch.

`python -m examples.data_parallel` uses the devices of one process. For several processes, start
each with `--coordinator HOST:PORT --processes N --process I`; process 0 listens at that address.
"""

import argparse

import jax
import numpy as np
from jax import Array
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import jax_ops

BATCH, LENGTH, FEATURES, HIDDEN, CLASSES = 64, 32, 16, 32, 4
STEPS, RATE = 100, 0.3

Weights = list[Array]


def loss(weights: Weights, signals: Array, labels: Array) -> Array:
    hidden = jax_ops.relu(signals @ weights[0])
    pooled = jax_ops.max_pool1d(hidden, LENGTH, data_format="NWC")[:, 0]
    cross_entropy = -(labels * jax.nn.log_softmax(pooled @ weights[1])).sum(-1).mean()
    return cross_entropy + 1e-4 * jax_ops.tree_l2_loss(weights)


@jax.jit
def step(weights: Weights, signals: Array, labels: Array) -> tuple[Weights, Array]:
    """The weights are replicated and the batch is sharded, so JAX sums the gradients."""
    value, gradients = jax.value_and_grad(loss)(weights, signals, labels)
    gradients, _ = jax_ops.clip_by_global_norm(gradients, 1.0)
    return jax.tree.map(lambda w, g: w - RATE * g, weights, gradients), value


def batch(random: np.random.Generator) -> list[np.ndarray]:
    """Noise, with a spike somewhere in the feature that the label names."""
    classes = random.integers(CLASSES, size=BATCH)
    signals = random.standard_normal((BATCH, LENGTH, FEATURES), np.float32)
    signals[np.arange(BATCH), random.integers(LENGTH, size=BATCH), classes] += 8
    return [signals, np.eye(CLASSES, dtype=np.float32)[classes]]


def train(axis_type: AxisType = AxisType.Explicit) -> list[float]:
    """Returns the loss at each step. Every process draws the same numbers, and keeps its share."""
    mesh = jax.make_mesh((jax.device_count(),), ("data",), (axis_type,))
    random, losses = np.random.default_rng(0), []

    def distributed(array: np.ndarray, spec: P) -> Array:
        sharding = jax.NamedSharding(mesh, spec)
        return jax.make_array_from_callback(array.shape, sharding, lambda share: array[share])

    shapes = (FEATURES, HIDDEN), (HIDDEN, CLASSES)
    weights = [distributed(random.standard_normal(shape, np.float32) / 8, P()) for shape in shapes]
    with jax.set_mesh(mesh):
        for _ in range(STEPS):
            weights, value = step(weights, *(distributed(a, P("data")) for a in batch(random)))
            losses.append(float(value))
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coordinator", metavar="HOST:PORT")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--process", type=int, default=0)
    parser.add_argument("--axis", choices=["Explicit", "Auto"], default="Explicit")
    options = parser.parse_args()
    if options.coordinator:
        jax.distributed.initialize(
            options.coordinator,
            options.processes,
            options.process,
            cluster_detection_method="deactivate",
            coordinator_bind_address=options.coordinator,
        )
    elif (options.processes, options.process) != (1, 0):
        parser.error("--processes and --process need --coordinator")
    losses = train(AxisType[options.axis])
    print(f"{jax.local_device_count()} of {jax.device_count()} devices are in this process")
    for done in range(0, STEPS, 10):
        print(f"step {done:3}  loss {losses[done]:.6f}")


if __name__ == "__main__":
    main()

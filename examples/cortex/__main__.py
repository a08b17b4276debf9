"""Predicts how deep each point of the cortex lies in a fold, from what its neighbours are like."""

import argparse
from functools import partial
from pathlib import Path

import jax
import numpy as np

import jax_ops

from ..graph_networks import Graph, sage, sage_shapes
from ..training import initial_state, print_step_times, train
from . import picture, surface

STEPS, RATE = 300, 0.01
LAYER_SHAPES = sage_shapes(len(surface.FEATURES), *[32] * 6, 1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.cortex", description=__doc__)
    parser.add_argument("--steps", type=int, default=STEPS, help="default %(default)s")
    parser.add_argument(
        "--picture", type=Path, default=Path("build/cortex.png"), help="default %(default)s"
    )
    options = parser.parse_args()

    left, right = surface.load()
    start = initial_state(LAYER_SHAPES, np.random.default_rng(0))
    print(f"{surface.CREDIT}.")

    def predict(name: str, training: Graph, test: Graph) -> np.ndarray:
        print(f"\n{name}: training on the left hemisphere, with {len(training.senders):,} edges")
        state = train(sage, start, lambda: (training, left.depth[:, None]), options.steps, RATE)
        return np.asarray(jax.jit(partial(sage, jax_ops))(state.layers, test))[:, 0]

    meshes = [left.graph, right.graph]
    graphs = {"Graph network": meshes, "No neighbours": [*map(surface.without_neighbours, meshes)]}
    predictions = {name: predict(name, *pair) for name, pair in graphs.items()}

    print("\nR² of sulcal depth on the right hemisphere, which neither saw:")
    panels = {"Sulcal depth, right hemisphere": right.depth}
    for name, predicted in predictions.items():
        score = surface.explained_variance(predicted, right.depth)
        print(f"  {name:14} {score:.3f}")
        panels[f"{name}, R² {score:.2f}"] = predicted
    print()
    print_step_times(sage, start, left.graph, left.depth[:, None], turns=25)

    picture.save(options.picture, right, panels)
    print(f"\nSaved {options.picture}")


if __name__ == "__main__":
    main()

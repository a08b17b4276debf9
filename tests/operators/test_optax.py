"""`jax_ops.optax`, against Optax's own clipping."""

import subprocess
import sys

import jax
import numpy as np
import pytest

from tests.support import assert_close, normal, require

TREE = {"w": normal((5, 3)), "b": normal(3, seed=1)}


@pytest.fixture
def clips():
    return require("jax_ops.optax").clip_by_global_norm, require("optax").clip_by_global_norm


@pytest.mark.parametrize("max_norm", [0.5, 100.0])
def test_a_chain_steps_as_with_the_clipping_of_optax(clips, max_norm):
    optax = require("optax")

    def step(clip):
        optimizer = optax.chain(optax.inject_hyperparams(clip)(max_norm), optax.sgd(0.1, 0.9))
        return jax.jit(optimizer.update)(TREE, optimizer.init(TREE), TREE)

    ours, theirs = map(step, clips)
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for name in TREE:
        assert_close(ours[0][name], np.float64(theirs[0][name]))


def test_updates_whose_squares_overflow_are_clipped(clips):
    clip = clips[0](5.0)
    assert_close(clip.update(np.float32([3e30, 4e30]), clip.init(None))[0], [3, 4])


@pytest.mark.slow
def test_the_library_does_not_import_optax():
    code = "import sys, jax_ops; sys.exit('optax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

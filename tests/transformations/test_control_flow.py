import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .harness import (
    CORE,
    FAMILIES,
    assert_matches,
    dispatch,
    everywhere,
    expected_with_gradient,
    floats_of,
    joined,
    of_floats,
    stacked,
    with_gradient,
)


@everywhere(native=CORE, xla=FAMILIES[:1], gpu=FAMILIES[:1], tpu=FAMILIES[:1], quick=["max_pool3d"])
def test_gradient_through_checkpoint_in_cond_in_scan(case, backend):
    function = jax.checkpoint(case.function(dispatch(backend)))

    def zeros(*arrays):
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arrays))

    def scanned(taken, *batch):
        return lax.map(lambda step: lax.cond(step[0], function, zeros, *step[1]), (taken, batch))

    skipped = jax.tree.map(np.zeros_like, expected_with_gradient(case))
    wanted = stacked([expected_with_gradient(case), skipped, expected_with_gradient(case, 1)])
    batch = stacked(map(case.arrays, (0, 0, 1)))
    assert_matches(jax.jit(with_gradient(scanned))(np.array([True, False, True]), *batch), wanted)


@everywhere(native=FAMILIES, quick=["threshold"])
def test_forward_mode_through_while_loop(case, backend):
    arrays = case.arrays()
    function, point = of_floats(case.function(dispatch(backend)), arrays), floats_of(arrays)

    def twice_the_loss(floats):
        def step(state):
            cubes = sum((result**3).sum() for result in floats_of(function(floats)))
            return state[0] + 1, state[1] + cubes

        return lax.while_loop(lambda state: state[0] < 2, step, (0, np.float32(0)))[1]

    direction = [np.sign(slope).astype(np.float32) for slope in expected_with_gradient(case)[1]]
    _, slope = jax.jit(lambda *pair: jax.jvp(twice_the_loss, *pair))([point], [direction])
    assert_matches(slope, 2 * np.abs(joined(expected_with_gradient(case)[1])).sum())

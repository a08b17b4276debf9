"""Each TPU gets a plan from its own figures, or else XLA and a reason."""

from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.sharding import AbstractDevice, AbstractMesh, use_abstract_mesh

import jax_ops
from jax_ops.core.devices import profile_for
from jax_ops.tiling import PROFILES

from .test_lowering import kernels_in

pytestmark = pytest.mark.quick

X = jax.ShapeDtypeStruct((4096, 1024), np.float32)


def on(kind, cores=1):
    device = AbstractDevice(kind, cores, "tpu")
    return use_abstract_mesh(AbstractMesh((), (), abstract_device=device))


def kernels_of(function):
    return kernels_in(jax.jit(function).trace(X).lower(lowering_platforms=("tpu",)).as_text())


@pytest.mark.parametrize(
    ("kind", "cores", "name", "scratch_mib"),
    [
        ("TPU v4", 2, "tpu-v4", 4),
        ("TPU v5 lite", 1, "tpu-v5e", 4),
        ("TPU v5", 2, "tpu-v5p", 8),
        ("TPU v5p", 1, "tpu-v5p", 8),
        ("TPU v6 lite", 1, "tpu-v6e", 8),
        ("TPU7x", 1, "tpu-7x", 8),
    ],
)
def test_a_chip_gets_its_own_plan(kind, cores, name, scratch_mib):
    with on(kind, cores):
        profile = profile_for("tpu")
        assert kernels_of(partial(jax_ops.euclidean_norm, axis=1)) == {"sum_squares"}
    assert (profile.name, profile.cores, profile.scratch_bytes) == (name, cores, scratch_mib << 20)
    assert profile == PROFILES.get(name, profile)


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("TPU v2", "scalar memory"),
        ("TPU v3", "scalar memory"),
        ("TPU8t", "16x128|does not know"),
        ("TPU99", "does not know"),
    ],
)
def test_a_chip_that_the_kernels_do_not_fit_gets_xla(kind, reason):
    with on(kind):
        assert not kernels_of(jax_ops.relu)
        with pytest.raises(NotImplementedError, match=reason):
            kernels_of(partial(jax_ops.relu, implementation="pallas"))


def test_with_no_mesh_the_chip_that_is_present_decides():
    chip = SimpleNamespace(platform="tpu", device_kind="TPU v4", num_cores=2)
    profile = profile_for("tpu", SimpleNamespace(devices=lambda: [chip]))
    assert (profile.name, profile.cores) == ("tpu-v4", 2)

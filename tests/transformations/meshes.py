"""Meshes of the four host devices, and programs compiled for them."""

import jax
from jax.sharding import AxisType, NamedSharding

EXPLICIT, AUTO = AxisType.Explicit, AxisType.Auto


def mesh_of(*axis_types, shape=(2, 2)):
    """Its axes are "x" and "y". One type serves for both."""
    axis_types *= 2 // len(axis_types)
    return jax.make_mesh(shape, ("x", "y"), axis_types, devices=jax.devices("cpu"))


def placed(mesh, arrays, specs):
    return [jax.device_put(a, NamedSharding(mesh, s)) for a, s in zip(arrays, specs, strict=True)]


def run(mesh, function, arrays, specs):
    """Returns the results, and the lowered program."""
    arrays = placed(mesh, arrays, specs)
    with jax.set_mesh(mesh):
        lowered = jax.jit(function).lower(*arrays)
        return lowered.compile()(*arrays), lowered

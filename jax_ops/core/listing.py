"""Finds the kernel calls in a traced program, and makes for each the choice that lowering will."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params
from jax.sharding import AbstractMesh, Mesh, NamedSharding, use_abstract_mesh

from ..tiling import Profile
from . import partitioning, sharding
from .choice import Choice, choose
from .kernel import Kernel, Types
from .notes import note_on


class _Placement(NamedTuple):
    partitioned: bool
    """Whether the compiler splits this part of the program over several devices."""
    in_shard_map: bool = False


def choices_in(program: Jaxpr, device: Profile | str) -> Iterator[Choice]:
    """`device` is a profile, or the reason why the device has none."""
    if (mesh := jax.sharding.get_abstract_mesh()).manual_axes:
        return _choices(program, device, _in_shard_map(mesh))
    return _choices(program, device, _Placement(any(mesh.size > 1 for mesh in _meshes(program))))


def _choices(jaxpr: Jaxpr, device: Profile | str, placement: _Placement) -> Iterator[Choice]:
    for equation in jaxpr.eqns:
        choices, note = _choices_of_equation(equation, device, placement), note_on(equation)
        if not note:
            yield from choices
        elif note.kind == "replaces":
            yield from (replace(choice, replaces=note.text) for choice in choices)
        elif re.search(
            "window|scatter|select_and", equation.primitive.name
        ):  # A derivative has other steps.
            yield Choice(equation.primitive.name, "xla", note.text, None)


def _choices_of_equation(
    equation: JaxprEqn, device: Profile | str, placement: _Placement
) -> Iterator[Choice]:
    if isinstance(kernel := equation.params.get("kernel"), Kernel):
        types: Any = [variable.aval for variable in equation.invars]
        yield from _choices_of_call(kernel, types, device, placement)
    for inner in jaxprs_in_params(equation.params):
        yield from _choices(inner, device, _placement_inside(equation, placement))


def _choices_of_call(
    kernel: Kernel, types: Types, device: Profile | str, placement: _Placement
) -> Iterator[Choice]:
    mesh = sharding.mesh_of(types)
    if not types[0].sharding.mesh.empty and sharding.can_map(types):
        signature = kernel.signature(types)
        splits = sharding.find_splits(signature, types)
        shards = [
            sharding.shard_type(type_.shape, type_.dtype, labels, splits, mesh)
            for type_, labels in zip(types, signature.operands, strict=True)
        ]
        program = sharding.on_one_shard(kernel.local, kernel.combine, signature, splits)
        yield from _choices(_trace(program, shards, mesh), device, _Placement(False))
        return
    platform = device.backend if isinstance(device, Profile) else None
    obstacle = partitioning.obstacle(platform, placement.in_shard_map)
    choice = choose(kernel, types, device, obstacle if placement.partitioned else None)
    if not choice:
        yield from _choices(_trace(kernel.decompose, types, mesh), device, placement)
    elif kernel.problem(types):
        yield replace(choice, partitioned=placement.partitioned and choice.runs_kernel)


def _trace(function: Callable[..., Any], types: Types, mesh: AbstractMesh) -> Jaxpr:
    with use_abstract_mesh(sharding.without_axes(mesh)):
        plain = [ShapedArray(type_.shape, type_.dtype) for type_ in types]
        return jax.make_jaxpr(function, axis_env=[*mesh.shape.items()])(*plain).jaxpr


def _placement_inside(equation: JaxprEqn, outside: _Placement) -> _Placement:
    if equation.primitive.name != "shard_map":
        return outside
    return _in_shard_map(sharding.mesh_of(v.aval for v in equation.params["jaxpr"].invars))


def _in_shard_map(mesh: AbstractMesh) -> _Placement:
    return _Placement(any(mesh.shape[axis] > 1 for axis in mesh.auto_axes), in_shard_map=True)


def _meshes(jaxpr: Jaxpr) -> Iterator[Mesh | AbstractMesh]:
    """Every mesh that the program names. Any one of them spreads all of it over its devices."""
    types = [variable.aval for variable in (*jaxpr.constvars, *jaxpr.invars)]
    yield from (type_.sharding.mesh for type_ in types if isinstance(type_, ShapedArray))
    yield jax.sharding.get_abstract_mesh()
    for equation in jaxpr.eqns:
        for parameter in equation.params.values():
            for item in parameter if isinstance(parameter, tuple) else [parameter]:
                if isinstance(item, NamedSharding | Mesh | AbstractMesh):
                    yield item.mesh if isinstance(item, NamedSharding) else item
        for inner in jaxprs_in_params(equation.params):
            yield from _meshes(inner)

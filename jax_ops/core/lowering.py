"""Lowers a kernel's primitive for one platform: chooses, plans, and traces the back end."""

from collections.abc import Callable
from typing import Any, cast

from jax.core import ShapedArray
from jax.interpreters import mlir
from jax.sharding import ManualAxisType

from ..native.library import warn_if_cause_of
from ..tiling import Profile
from .backends import Backend
from .choice import Choice, choose, choose_shortcut
from .devices import profile_for
from .kernel import Arrays, Kernel, Shortcut, Types
from .sharding import can_map, left_to_compiler, on_each_shard


def lower(platform: str, context: mlir.LoweringRuleContext, *values: Any, kernel: Kernel) -> Any:
    # From here on each device works by itself, and the Pallas interpreter fails on varying types.
    context = context.replace(
        avals_in=[_unvarying(type_) for type_ in context.avals_in],
        avals_out=[_unvarying(type_) for type_ in context.avals_out],
    )
    return mlir.lower_fun(_implement(platform, context, kernel))(context, *values)


def _implement(
    platform: str, context: mlir.LoweringRuleContext, kernel: Kernel
) -> Callable[..., Arrays]:
    types = cast(Types, context.avals_in)
    if can_map(types):
        return on_each_shard(kernel.on_shard, kernel.signature(types), types)
    results, module = cast(Types, context.avals_out), context.module_context
    device = profile_for(platform, module.backend)
    partitioned = _compiler_partitions(module.axis_context)
    if not isinstance(kernel, Shortcut):
        choice = choose(kernel, types, device, partitioned)
    elif shortcut := choose_shortcut(kernel, types, device, partitioned):
        choice = shortcut
    else:
        return left_to_compiler(lambda *operands: list(kernel.decompose(*operands)), results)
    warn_if_cause_of(choice.reason)
    exported = module.lowering_parameters.for_export
    if exported and not kernel.dispatch.implementation and not _is_safe_to_export(choice, device):
        choice = Choice(kernel.name, "xla", None, None)
    backend = _backend(
        choice, partitioned, interpret=platform == "cpu", checked=kernel.dispatch.checked
    )
    return left_to_compiler(lambda *operands: list(kernel.compute(backend, operands)), results)


def _backend(choice: Choice, partitioned: bool, *, interpret: bool, checked: bool) -> Backend:
    if choice.backend == "xla" or not (choice.plan and choice.plan.tiles):
        # With nothing to read, the definition folds to a constant.
        return Backend("xla", partitioned=partitioned)
    if choice.backend == "native":
        return Backend("native", plan=choice.plan)
    execution = choice.compiler or "compiled"
    if interpret:
        execution = "checked" if checked else "interpreted"
    return Backend(choice.backend, plan=choice.plan, execution=execution)


def _is_safe_to_export(choice: Choice, device: Profile | str) -> bool:
    """JAX refuses to export Triton's kernels, and an unknown card may not run Mosaic's."""
    known_card = isinstance(device, Profile) and device.compute_capability is not None
    return choice.compiler is None or (choice.compiler == "mosaic" and known_card)


def _compiler_partitions(axis_context: Any) -> bool:
    if isinstance(axis_context, mlir.SPMDAxisContext):
        sizes = axis_context.mesh.shape
        return any(sizes[axis] > 1 for axis in sizes if axis not in axis_context.manual_axes)
    return axis_context.num_devices > 1


def _unvarying(type_: Any) -> ShapedArray:
    return type_.update(manual_axis_type=ManualAxisType())

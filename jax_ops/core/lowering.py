"""Lowers a kernel's primitive for one platform: chooses, plans, and traces the back end."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

from jax.core import ShapedArray
from jax.interpreters import mlir
from jax.sharding import ManualAxisType

from ..native.library import warn_if_cause_of
from ..tiling import Profile
from . import backends, partitioning
from .choice import Choice, choose
from .devices import profile_for
from .kernel import Arrays, Kernel, Run, Types
from .sharding import can_map, left_to_compiler, on_each_shard


def lower(platform: str, context: mlir.LoweringRuleContext, *values: Any, kernel: Kernel) -> Any:
    # From here on each device works by itself, and the Pallas interpreter fails on varying types.
    context = context.replace(
        avals_in=[_unvarying(type_) for type_ in context.avals_in],
        avals_out=[_unvarying(type_) for type_ in context.avals_out],
    )
    if _compiler_partitions(context.module_context.axis_context) and not _in_shard_map(context):
        context = partitioning.with_devices(context)
    return mlir.lower_fun(_implement(platform, context, kernel))(context, *values)


def _implement(
    platform: str, context: mlir.LoweringRuleContext, kernel: Kernel
) -> Callable[..., Arrays]:
    types = cast(Types, context.avals_in)
    if can_map(types):
        return on_each_shard(kernel.local, kernel.combine, kernel.signature(types), types)
    results, module = cast(Types, context.avals_out), context.module_context
    device = profile_for(platform, module.backend)
    partitioned = _compiler_partitions(module.axis_context)
    exporting = module.lowering_parameters.for_export
    obstacle = partitioning.obstacle(platform, _in_shard_map(context), exporting)
    choice = choose(kernel, types, device, obstacle if partitioned else None)
    warn_if_cause_of(choice.reason if choice else None)
    by_default = not kernel.dispatch.implementation
    if choice and by_default and exporting:
        choice = choice if _is_safe_to_export(choice, device) else None
    if choice and choice.runs_kernel and partitioned:
        devices = cast(Any, module.axis_context).device_assignment
        split = partial(partitioning.split_by_compiler, kernel, types, devices)
        return left_to_compiler(lambda *operands: list(split(*operands)), results)
    if choice and choice.runs_kernel:
        run = _kernel_function(kernel, choice, interpret=platform == "cpu")
    elif kernel.is_fused:
        return left_to_compiler(lambda *operands: list(kernel.decompose(*operands)), results)
    else:
        entry = backends.load("xla").kernels[kernel.key]
        run = entry.run_partitioned if partitioned and entry.run_partitioned else entry.run
    return left_to_compiler(lambda *operands: list(kernel.compute(run, operands)), results)


def _kernel_function(kernel: Kernel, choice: Choice, interpret: bool) -> Run:
    run = partial(backends.load(choice.backend).kernels[kernel.key].run, plan=choice.plan)
    if choice.implementation != "pallas":
        return run
    if interpret:
        return partial(run, execution="checked" if kernel.dispatch.checked else "interpreted")
    return partial(run, execution=choice.compiler or "compiled")


def _is_safe_to_export(choice: Choice, device: Profile | str) -> bool:
    """JAX refuses to export Triton's kernels, and an unknown card may not run Mosaic's."""
    known_card = isinstance(device, Profile) and device.compute_capability is not None
    return choice.compiler is None or (choice.compiler == "mosaic" and known_card)


def _compiler_partitions(axis_context: Any) -> bool:
    if isinstance(axis_context, mlir.SPMDAxisContext):
        sizes = axis_context.mesh.shape
        return any(sizes[axis] > 1 for axis in sizes if axis not in axis_context.manual_axes)
    return axis_context.num_devices > 1


def _in_shard_map(context: mlir.LoweringRuleContext) -> bool:
    return isinstance(context.module_context.axis_context, mlir.SPMDAxisContext)


def _unvarying(type_: Any) -> ShapedArray:
    return type_.update(manual_axis_type=ManualAxisType())

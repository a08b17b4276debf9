"""`explain`: which kernels a function calls, and how each is tiled."""

from collections.abc import Callable, Iterator
from html import escape
from typing import Any

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params

from .core.choice import Choice, choose
from .core.devices import default_platform, profile_for
from .core.kernel import Kernel, Types
from .tiling import PROFILES, Profile

_HEADINGS = ("operator", "runs", "strategy", "shape", "tile", "tiles", "cores", "scratch", "reason")


class Explanation(tuple[Choice, ...]):
    """One entry for each kernel call, with `.operator`, `.implementation`, `.reason` and `.plan`."""

    def __repr__(self) -> str:
        rows = self._table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _repr_html_(self) -> str:
        def html_row(tag: str, row: tuple[str, ...]) -> str:
            cells = (f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in row)
            return f"<tr>{''.join(cells)}</tr>"

        headings, *rows = self._table()
        body = "".join(html_row("td", row) for row in rows)
        return f"<table><thead>{html_row('th', headings)}</thead><tbody>{body}</tbody></table>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _table(self) -> list[tuple[str, ...]]:
        columns = None if any(entry.reason for entry in self) else -1
        return [row[:columns] for row in (_HEADINGS, *map(_cells, self))]


def explain(fn: Callable[..., Any], *args: Any, device: Profile | str | None = None) -> Explanation:
    """Traces `fn(*args)`, runs nothing, and lists its kernel calls, those of gradients included.

    Arguments may be `jax.ShapeDtypeStruct`s. `device` is a `jax_ops.tiling.Profile` or the name of
    one: "cpu", "h100", "tpu-v5e", "tpu-v6e" or "ascend950". It defaults to the present device. A call
    is listed even if its result is unused, and the compiler will drop it.

    Operands are taken as unsharded. Where the compiler shards a program over several devices (Auto
    axes), XLA runs in place of the kernels listed here, and a named implementation raises. To keep
    the kernels, use a mesh with Explicit axes or call the operators inside `jax.shard_map`.

    >>> x = jax.ShapeDtypeStruct((8192, 4096), jnp.float32)
    >>> (entry,) = explain(lambda x: euclidean_norm(x, axis=0), x, device="h100")
    >>> entry.operator, entry.implementation, entry.plan.strategy
    ('euclidean_norm', 'pallas', 'grouped')
    """
    if device is None:
        profile = profile_for(default_platform())
    elif isinstance(device, Profile):
        profile = device
    elif isinstance(device, str) and device in PROFILES:
        profile = PROFILES[device]
    else:
        names = ", ".join(map(repr, PROFILES))
        raise ValueError(f"explain: device must be a Profile or one of {names}, got {device!r}")
    calls = _kernel_calls(jax.make_jaxpr(fn)(*args).jaxpr)
    return Explanation(choose(kernel, types, profile) for kernel, types in calls)


def _kernel_calls(jaxpr: Jaxpr) -> Iterator[tuple[Kernel, Types]]:
    for equation in jaxpr.eqns:
        if isinstance(kernel := equation.params.get("kernel"), Kernel):
            types: Any = [variable.aval for variable in equation.invars]
            if kernel.problem(types):
                yield kernel, types
        for inner in jaxprs_in_params(equation.params):
            yield from _kernel_calls(inner)


def _cells(entry: Choice) -> tuple[str, ...]:
    tiling = ("",) * 6
    if plan := entry.plan:
        shape, tile = ("x".join(map(str, sizes)) for sizes in (plan.shape, plan.tile))
        scratch = f"{plan.scratch_bytes / 1024:.1f} KiB"
        tiling = (plan.strategy, shape, tile, f"{plan.tiles:,}", str(plan.cores), scratch)
    return (entry.operator, entry.implementation, *tiling, entry.reason or "")

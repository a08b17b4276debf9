"""`explain`: which kernels a function calls, and how each is tiled."""

from collections.abc import Callable
from html import escape
from itertools import chain
from typing import Any

import jax

from .core.choice import Choice
from .core.devices import default_platform, profile_for
from .core.listing import choices_in
from .core.notes import explained_device
from .core.tracing import split_arrays
from .tiling import PROFILES, Profile

_HEADINGS = ("operator", "runs", "strategy", "shape", "tile", "tiles", "cores", "scratch")
_ALIGNMENTS = ("left",) * 5 + ("right",) * 3
_NO_CALLS = "No kernel calls."
_PER_SHARD = "on each shard that the compiler makes; the plan shown is for the whole operands"


class Explanation(tuple[Choice, ...]):
    """One entry for each kernel call, with `.operator`, `.implementation`, `.reason` and `.plan`.

    It prints as a table, with the reasons for falling back to XLA as footnotes.
    """

    def __repr__(self) -> str:
        if not self:
            return _NO_CALLS
        rows, notes = self._table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

        def pad(cell: str, width: int, alignment: str) -> str:
            return cell.ljust(width) if alignment == "left" else cell.rjust(width)

        lines = ["  ".join(map(pad, row, widths, _ALIGNMENTS)).rstrip() for row in rows]
        return "\n".join(lines + notes)

    def _repr_html_(self) -> str:
        if not self:
            return f"<p>{_NO_CALLS}</p>"

        def html_row(tag: str, row: tuple[str, ...]) -> str:
            cells = (
                f'<{tag} style="text-align:{alignment}">{escape(cell)}</{tag}>'
                for cell, alignment in zip(row, _ALIGNMENTS, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        (headings, *rows), notes = self._table()
        body = "".join(html_row("td", row) for row in rows)
        return (
            f'<table cellpadding="4" style="white-space:nowrap">'
            f"<thead>{html_row('th', headings)}</thead><tbody>{body}</tbody></table>"
        ) + "".join(f"<p>{escape(note)}</p>" for note in notes)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _table(self) -> tuple[list[tuple[str, ...]], list[str]]:
        notes = list(map(_notes, self))
        marks = {note: f"[{n}]" for n, note in enumerate(dict.fromkeys(chain(*notes)), 1)}
        rows = [
            _cells(e, "".join(marks[n] for n in own)) for e, own in zip(self, notes, strict=True)
        ]
        return [_HEADINGS, *rows], [f"{mark} {note}" for note, mark in marks.items()]


def explain(fn: Callable[..., Any], *args: Any, device: Profile | str | None = None) -> Explanation:
    """Traces `fn(*args)`, runs nothing, and lists its kernel calls, those of gradients included.

    A call in a loop is listed once. One whose result is unused is listed, though it will not run.
    Under `accelerate`, it also lists each window or scatter that was left to XLA, with the reason.

    Give sharded arrays or types to see what runs on a mesh. On Explicit axes and in
    `jax.shard_map`, a plan is that of one shard. On Auto axes the compiler has yet to choose the
    shards, so it is that of the whole operands.

    Args:
        fn: A function that calls operators of jax-ops. Give it keyword arguments with
            `functools.partial`.
        *args: Its arguments, as pytrees. Arrays may be given as `jax.ShapeDtypeStruct`s. Leaves
            that are not arrays, such as a module's functions and strings, are not traced.
        device: A `jax_ops.tiling.Profile`, or the name of one: "cpu", "h100", "tpu-v5e", "tpu-v6e"
            or "ascend950". By default, the present device.

    Returns:
        A sequence that prints as a table. Each entry has an `operator`, the `implementation` that
        runs, the `reason` for a fallback to XLA, and the `plan` of its tiles.

    Examples:
        >>> x = jax.ShapeDtypeStruct((8192, 4096), jnp.float32)
        >>> (entry,) = explain(lambda x: euclidean_norm(x, axis=0), x, device="tpu-v5e")
        >>> entry.operator, entry.implementation, entry.plan.strategy
        ('euclidean_norm', 'pallas', 'direct')
    """
    if not callable(fn):
        raise TypeError(
            f"explain: fn must be a function, as in explain(relu, x), got {type(fn).__name__}"
        )
    if device is None:
        profile = profile_for(default_platform())
    elif isinstance(device, Profile):
        profile = device
    elif isinstance(device, str) and device in PROFILES:
        profile = PROFILES[device]
    else:
        names = ", ".join(map(repr, PROFILES))
        raise ValueError(f"explain: device must be a Profile or one of {names}, got {device!r}")
    arrays, rebuild = split_arrays(args)
    with explained_device(None if device is None else profile):
        program = jax.make_jaxpr(lambda *traced: split_arrays(fn(*rebuild(traced)))[0])(*arrays)
    return Explanation(choices_in(program.jaxpr, profile))


def _notes(entry: Choice) -> list[str]:
    notes = [entry.replaces and f"replaces {entry.replaces}", entry.reason]
    return [note for note in (*notes, entry.partitioned and _PER_SHARD) if note]


def _cells(entry: Choice, footnote: str) -> tuple[str, ...]:
    tiling = ("",) * 6
    if plan := entry.plan:
        shape, tile = ("x".join(map(str, sizes)) for sizes in (plan.shape, plan.tile))
        scratch = f"{plan.scratch_bytes / 1024:.1f} KiB"
        tiling = (plan.strategy, shape, tile, f"{plan.tiles:,}", str(plan.cores), scratch)
    return (entry.operator, f"{entry.implementation} {footnote}".rstrip(), *tiling)

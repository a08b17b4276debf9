"""Watches a function's steps, remembers how each value was made, and offers steps to the rules."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
from jax.extend.core import Primitive, primitives

from ..core.devices import target_device
from . import calls
from .facts import Step, Value
from .notes import is_noted
from .replacing import Families, replace_or_leave
from .rules import WATCHED
from .trace import is_program_input, is_staging, watching

_WANTED = frozenset({*WATCHED, "custom_vjp_call"})
"""A program with none of these is not opened. A custom VJP's backward pass is not traced yet."""


def run(
    families: Families,
    inputs_in_memory: bool,
    function: Callable[..., Any],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Calls `function` once, on these very arguments, and rewrites the steps that it takes."""
    rewriter = _Rewriter(families, inputs_in_memory)
    try:
        with watching(rewriter):
            return function(*args, **kwargs)
    finally:
        rewriter.forget()


class _Rewriter:
    def __init__(self, families: Families, inputs_in_memory: bool) -> None:
        self._families, self._inputs_in_memory = families, inputs_in_memory
        self._is_staging = is_staging()
        self._values: dict[int, Value] = {}
        """By the identity of their tracers. Only a staged program's values are remembered: they
        take no memory and can't change, and a step that a rule makes useless never runs."""

    def forget(self) -> None:
        """JAX may keep a finished trace, and would then take its tracers for leaked ones."""
        self._values.clear()

    def equate(self, staged: Any, value: Any) -> None:
        if self._is_staging and staged is not value:
            self._remember(Step(primitives.copy_p, {}, (self._value(value),)), [staged])

    def inside(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function if is_noted() else partial(run, self._families, False, function)

    def process(
        self, primitive: Primitive, arrays: Sequence[Any], params: Mapping[str, Any]
    ) -> Any:
        name = primitive.name
        step = None
        if self._is_staging or name in WATCHED:
            step = Step(primitive, params, tuple(map(self._value, arrays)))
        if step and name == "jit" and self._should_inline(step):
            with watching(self):
                return calls.inline(params, arrays)

        if step and name in WATCHED and not is_noted():
            results = replace_or_leave(step, self._families)
        elif name in calls.READS_MEMORY and calls.has_any(params, _WANTED) and not is_noted():
            results = primitive.bind(*arrays, **self._with_programs_rewritten(name, params))
        else:
            results = primitive.bind(*arrays, **params)
        if step and self._is_staging:
            self._remember(step, results if primitive.multiple_results else [results])
        return results

    @staticmethod
    def _should_inline(step: Step) -> bool:
        is_worthwhile = calls.is_worth_inlining(step, _WANTED)
        return is_worthwhile and calls.can_inline(step.params) and not is_noted()

    def _value(self, array: Any) -> Value:
        if not self._is_staging:
            return Value(array, is_input=True)
        is_input = self._inputs_in_memory and is_program_input(array)
        return self._values.get(id(array)) or Value(array, is_input=is_input)

    def _remember(self, step: Step, results: Sequence[Any]) -> None:
        for result in results:
            if isinstance(result, jax.core.Tracer):
                # A call may hand back one of its operands, which keeps its own origin.
                self._values.setdefault(id(result), Value(result, step))

    def _with_programs_rewritten(self, name: str, params: Mapping[str, Any]) -> dict[str, Any]:
        in_memory = calls.READS_MEMORY[name] or not self._is_staging
        key = self._families, in_memory, target_device(), jax.enable_x64.value
        watch = partial(run, self._families, in_memory)
        return calls.with_programs_rewritten(params, watch, key)

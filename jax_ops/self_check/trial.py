"""Runs one function on the kernels and on XLA: compares the results, then the times."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core.dispatch import DispatchOptions
from ..explanation import explain
from .calls import Call, whole_numbers

_SUM_TOLERANCE = 2e-5
"""Each of two float32 sums may be 1e-5 from the truth."""
_TURNS, _TURN_SECONDS, _MOST_QUEUED = 3, 0.02, 20


@dataclass(frozen=True)
class Outcome:
    speedup: float | None = None
    failure: str | None = None
    fallback: str | None = None
    """Why XLA runs in place of the kernels, so that there is nothing to check."""


def outcomes(call: Call, dispatch: DispatchOptions) -> Iterator[Outcome]:
    """That of the value; then, if there is a gradient, that of the two together."""
    random = np.random.default_rng(0)
    operands = [jnp.asarray(draw(random)) for draw in call.operands]
    yield _trial(call.function, operands, dispatch, call.cancels)
    result = jax.eval_shape(partial(call.function, implementation="xla"), *operands)
    if _is_float(result):
        cotangent = jnp.asarray(whole_numbers(result.shape, result.dtype)(random) + 9, result.dtype)
        yield _trial(
            partial(with_gradients, call.function), [cotangent, *operands], dispatch, call.cancels
        )


def with_gradients(
    function: Callable[..., Array], cotangent: Array, *operands: Array, **options: Any
) -> Any:
    value, pull_back = jax.vjp(partial(function, **options), *operands)
    return value, [gradient for gradient in pull_back(cotangent) if _is_float(gradient)]


def _trial(
    function: Callable[..., Any],
    operands: Sequence[Array],
    dispatch: DispatchOptions,
    cancels: bool,
) -> Outcome:
    ours, xla = (jax.jit(partial(function, implementation=name)) for name in (dispatch, "xla"))
    try:
        # A gradient's helper that XLA runs for its speed doesn't make the whole call a fallback.
        routes = [route for route in explain(ours, *operands) if not route.decomposes]
        if reasons := [route.reason for route in routes if route.reason]:
            return Outcome(fallback=reasons[0])
        results, expected = (jax.tree.leaves(f(*operands)) for f in (ours, xla))
        for number, (result, wanted) in enumerate(zip(results, expected, strict=True)):
            if difference := _difference(np.asarray(result), np.asarray(wanted), cancels):
                return Outcome(failure=f"{'a gradient' if number else 'the value'} {difference}")
        turns = [[_seconds(f, operands) for f in (ours, xla)] for _ in range(_TURNS)]
    except Exception as error:  # A fault of one kernel must not hide how the others fare.
        return Outcome(failure=f"{type(error).__name__}: {error}")
    our_seconds, xla_seconds = np.min(turns, axis=0)
    return Outcome(speedup=xla_seconds / our_seconds)


def _difference(result: np.ndarray, expected: np.ndarray, cancels: bool) -> str | None:
    """Integers must be equal. Floats may differ by their rounding, and must agree on NaN."""
    bits = f"u{result.itemsize}"
    wrong = np.flatnonzero(result.view(bits) != expected.view(bits))
    if _is_float(result):
        tolerance = max(_SUM_TOLERANCE, 2 * float(jnp.finfo(result.dtype).eps))
        ours, theirs = (x.ravel()[wrong].astype(np.float32) for x in (result, expected))
        floor = _SUM_TOLERANCE * _largest_finite(expected) if cancels else 0
        wrong = wrong[~np.isclose(ours, theirs, rtol=tolerance, atol=floor, equal_nan=True)]
    if not wrong.size:
        return None
    at = tuple(map(int, np.unravel_index(wrong[0], result.shape)))
    return (
        f"differs in {wrong.size:,} of {result.size:,} elements;"
        f" at {at} it is {result[at]}, and XLA's is {expected[at]}"
    )


def _largest_finite(values: np.ndarray) -> float:
    return float(abs(values[np.isfinite(values)]).max(initial=0))


def _seconds(function: Callable[..., Any], operands: Sequence[Array]) -> float:
    """Short calls are queued, which hides the wait for an accelerator."""

    def each_of(count: int) -> float:
        began = perf_counter()
        for _ in range(count):
            result = function(*operands)
        jax.block_until_ready(result)
        return (perf_counter() - began) / count

    alone = each_of(1)
    count = min(_MOST_QUEUED, int(_TURN_SECONDS / alone))
    return each_of(count) if count > 1 else alone


def _is_float(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)

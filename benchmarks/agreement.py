"""Checks results before they are timed: a fast wrong answer is worth nothing."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .optional import torch

_FLOAT32_TOLERANCE = 2e-5
_HALF_ULPS = 2


class DisagreementError(Exception):
    """Two contenders computed different things."""


def as_numpy(result: Any) -> list[np.ndarray]:
    return [_leaf_as_numpy(leaf) for leaf in jax.tree.leaves(result)]


def check(
    label: str,
    result: list[np.ndarray],
    expected: list[np.ndarray],
    tolerance: float | None,
    magnitude: np.ndarray | None = None,
) -> None:
    """Floats may be off by `tolerance` times the largest expected value. Integers must be equal.

    Each element of the last result may instead be off by that share of its `magnitude`.
    """
    shapes, expected_shapes = ([leaf.shape for leaf in leaves] for leaves in (result, expected))
    if shapes != expected_shapes:
        raise DisagreementError(f"{label}: shapes {shapes}, expected {expected_shapes}")
    for number, (got, wanted) in enumerate(zip(result, expected, strict=True)):
        allowed: Any = 0.0
        if jnp.issubdtype(wanted.dtype, jnp.floating):
            if got.dtype != wanted.dtype:
                raise DisagreementError(f"{label}: dtype {got.dtype}, expected {wanted.dtype}")
            bits = f"u{got.itemsize}"
            if np.array_equal(got.view(bits), wanted.view(bits)):  # Quick, and the usual case.
                continue
            share = rounding_tolerance(wanted.dtype) if tolerance is None else tolerance
            got, wanted = got.astype(np.float32, copy=False), wanted.astype(np.float32, copy=False)
            allowed = share * np.abs(wanted).max(where=np.isfinite(wanted), initial=0)
            if magnitude is not None and number == len(result) - 1:
                allowed = np.maximum(allowed, share * magnitude)
        with np.errstate(invalid="ignore"):
            right = got == wanted
            if np.any(allowed):
                right = right | (np.abs(got - wanted) <= allowed)
        if not right.all():
            at = tuple(map(int, np.unravel_index(right.argmin(), right.shape)))
            raise DisagreementError(
                f"{label}: result {number} is wrong in {np.count_nonzero(~right):,} places;"
                f" at {at} it is {got[at]}, expected {wanted[at]}"
            )


def rounding_tolerance(dtype: np.dtype) -> float:
    return max(_FLOAT32_TOLERANCE, _HALF_ULPS * float(jnp.finfo(dtype).eps))


def _leaf_as_numpy(leaf: Any) -> np.ndarray:
    if torch and isinstance(leaf, torch.Tensor):
        leaf = leaf.detach().cpu()
        if leaf.dtype == torch.bfloat16:
            return leaf.view(torch.int16).numpy().view(jnp.bfloat16)
        return leaf.numpy()
    return np.asarray(leaf)

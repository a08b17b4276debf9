"""What a dtype error advises. It names `astype` only for a conversion that keeps every value."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_COMPLEX = "pass its real and imaginary parts, or its magnitudes, as real arrays"
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def for_dtype(dtype: Any, allowed: Sequence[np.dtype]) -> str:
    """How to get an array of `dtype` into one of the `allowed` dtypes."""
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return _COMPLEX
    if not _is_real(dtype):
        return "leave out what holds no numbers"
    if dtype == np.bool_ and _FLOAT32 not in allowed:
        return "jnp.nonzero gives the indices of a mask"
    # Integers would wrap where the operator sums them, and 16-bit floats overflow.
    if exact := _first_to_hold([dtype], sorted(allowed, key=lambda to: to != _FLOAT32)):
        return f"convert it with astype({exact})"
    if _FLOAT32 not in allowed:
        return "make it in an integer dtype, since a float rounds large whole numbers"
    remedy = "convert it to float32 if values past 2**24 may be rounded"
    if _FLOAT64 in allowed and _holds(_FLOAT64, dtype):
        return f"{remedy}, or else to float64 with jax_enable_x64 on"
    return remedy


def for_pair(names: tuple[str, str], first: Any, second: Any) -> str:
    """How to get two arrays of these dtypes into one dtype."""
    for name, dtype in zip(names, (first, second), strict=True):
        if not _is_real(dtype):
            return f"for {name}, {for_dtype(dtype, ())}"
    wider = map(np.dtype, (np.int16, np.int32, np.int64, np.float32, np.float64))
    if not (exact := _first_to_hold([first, second], [first, second, *wider])):
        return "make both in one dtype, since neither holds all of the other's values"
    which = names[1] if exact == first else names[0] if exact == second else "both"
    return f"convert {which} with astype({exact})"


def _first_to_hold(dtypes: Sequence[np.dtype], choices: Sequence[np.dtype]) -> str | None:
    """With x64 off, a conversion to 64 bits would give 32."""
    usable = (to for to in choices if to == jax.dtypes.canonicalize_dtype(to))
    return next((to.name for to in usable if all(_holds(to, d) for d in dtypes)), None)


def _holds(to: np.dtype, dtype: np.dtype) -> bool:
    """NumPy's `can_cast` won't do, since it takes int64 to be safe in float64."""
    if dtype in (to, np.bool_):
        return True
    if jnp.issubdtype(to, jnp.integer) and jnp.issubdtype(dtype, jnp.integer):
        return (
            jnp.iinfo(to).min <= jnp.iinfo(dtype).min <= jnp.iinfo(dtype).max <= jnp.iinfo(to).max
        )
    if not jnp.issubdtype(to, jnp.floating):
        return False
    if jnp.issubdtype(dtype, jnp.integer):
        return jnp.iinfo(dtype).bits <= jnp.finfo(to).nmant + 1
    wide, narrow = jnp.finfo(to), jnp.finfo(dtype)
    return wide.bits > narrow.bits and wide.nmant >= narrow.nmant and wide.nexp >= narrow.nexp


def _is_real(dtype: Any) -> bool:
    return any(jnp.issubdtype(dtype, kind) for kind in (jnp.bool_, jnp.integer, jnp.floating))

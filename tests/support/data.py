"""Seeded NumPy inputs. `seed` is an integer or a NumPy generator."""

import jax.numpy as jnp
import numpy as np

FLOATS = ("float32", "float16", "bfloat16")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32")
ALL_FLOATS, ALL_INTEGERS = (*FLOATS, "float64"), (*INTEGERS, "int64", "uint64")
"""With those that need x64."""


def normal(shape, dtype="float32", seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def whole_numbers(shape, dtype="float32", seed=0, most=8):
    """Small ones, which tie often and add up without rounding."""
    if np.dtype(dtype) == bool:
        return np.asarray(np.random.default_rng(seed).random(shape) < 0.5)
    least = 0 if np.dtype(dtype).kind == "u" else -most
    return np.asarray(np.random.default_rng(seed).integers(least, most + 1, shape)).astype(dtype)


def hostile(shape, dtype="float32", seed=0, rate=0.2):
    """Ties among ordinary values, and at `rate` NaN, infinities, signed zeros and extremes."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    ties = whole_numbers(shape, dtype, random, most=3)
    if dtype == np.bool_:
        return ties
    if jnp.issubdtype(dtype, jnp.floating):
        info = jnp.finfo(dtype)
        # Other subnormals may be flushed to zero.
        least = float(info.smallest_subnormal if dtype == np.float16 else info.tiny)
        sizes = [np.nan, np.inf, 0.0, float(info.max), least]
        special = np.array([*sizes, *(-size for size in sizes)]).astype(dtype)
        ordinary = normal(shape, dtype, random)
    else:
        info = np.iinfo(dtype)
        special = np.array(
            [info.min, info.min + 1, info.max // 2 + 1, info.max - 1, info.max], dtype
        )
        ordinary = random.integers(info.min, info.max, shape, dtype)
    values = np.where(random.random(shape) < 0.5, ties, ordinary)
    return np.where(
        random.random(shape) < rate, special[random.integers(0, len(special), shape)], values
    )

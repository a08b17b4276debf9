"""Compares a result with a reference, to the accuracy that docs/guarantees.md gives."""

import jax.numpy as jnp
import numpy as np

_RELATIVE = {"float64": 1e-12, "float32": 1e-5}


def assert_same(actual, expected, dtype=None):
    """Equal in shape, dtype and values. NaN equals NaN, and -0 equals 0.

    With a `dtype`, the result must have that one, and `expected` is rounded to it.
    """
    actual, expected = np.asarray(actual), np.asarray(expected)
    with np.errstate(over="ignore"):
        expected = expected.astype(dtype or expected.dtype)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if jnp.issubdtype(actual.dtype, jnp.floating):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)


def assert_identical(actual, expected, dtype=None):
    """As `assert_same`, but -0 differs from 0."""
    assert_same(actual, expected, dtype)
    actual, expected = (np.asarray(array).astype(np.float64) for array in (actual, expected))
    wrong = (actual == 0) & (np.signbit(actual) != np.signbit(expected))
    assert not wrong.any(), f"zeros of the wrong sign at {np.argwhere(wrong)[:5].tolist()}"


def assert_close(actual, expected, dtype=None, magnitude=0):
    """Within 1e-5, relative, for float32, and one unit in the last place for 16-bit floats.

    `expected` is in float64. For a sum whose terms may cancel, `magnitude` is the sum of their
    absolute values, of which float32's rounding may lose a little.
    """
    actual, expected = np.asarray(actual), np.asarray(expected, np.float64)
    assert (actual.shape, actual.dtype) == (expected.shape, np.dtype(dtype or actual.dtype))
    info, largest = jnp.finfo(actual.dtype), float(jnp.finfo(actual.dtype).max)
    # Other subnormals may be flushed to zero.
    floor = float(info.smallest_subnormal if actual.dtype == np.float16 else info.tiny)
    with np.errstate(all="ignore"):
        size = np.minimum(np.abs(expected), largest)
        if actual.dtype.name in _RELATIVE:
            slack = _RELATIVE[actual.dtype.name] * size
        else:
            slack = float(info.eps) * 2 ** np.floor(np.log2(size))
        slack = np.maximum(slack, floor) + magnitude * (1e-14 if info.bits == 64 else 1e-6)
        lowest, highest = expected - slack, expected + slack
        lowest = np.where(lowest > largest, np.inf, np.where(lowest < -largest, -np.inf, lowest))
        highest = np.where(
            highest > largest, np.inf, np.where(highest < -largest, -np.inf, highest)
        )
    got = actual.astype(np.float64)
    right = (lowest <= got) & (got <= highest) | (got == expected)
    right |= np.isnan(got) & np.isnan(expected)
    assert right.all(), (
        f"{np.sum(~right)} of {right.size} differ, first at {np.argwhere(~right)[:5].tolist()}:"
        f" got {got[~right][:5]}, expected {expected[~right][:5]}"
    )

"""`accelerate`: runs the pooling and scatter steps of an unedited function on our kernels."""

import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from .rewriting.state import tracking_writes, write_back
from .rewriting.walk import trace_and_rewrite

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def accelerate(fn: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Returns a function that computes what `fn` does, with JAX's windows and scatters on kernels.

    It traces `fn` and rewrites its program, so it reaches the calls inside Flax, Equinox and jraph,
    and patches nothing. It replaces max, min and sum windows; scatter add, max and min; a gather of
    rows that feeds such a scatter; and the gradient of any other gather of rows. Indices keep JAX's
    meaning. A step that no kernel serves, or where none pays, stays as it was, and `explain` says
    why.

    Args:
      fn: A function of pytrees, by position or keyword. Leaves that are not arrays are not traced.
        If it can't be traced, it runs as it is, with a warning.

    Returns:
      A function with fn's signature, values and gradients, but for the rounding of sums and a few
      cases at NaN or infinity, which docs/reference.md lists. It is fastest with `grad` and `jit`
      around it.

    Examples:
      >>> def largest(x):
      ...     return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (2, 2), (2, 2), "VALID").sum()
      >>> gradient = jax.grad(accelerate(largest))
      >>> [entry.operator for entry in explain(gradient, jnp.ones((512, 512)), device="cpu")]
      ['max_pool3d_with_argmax', 'max_pool3d_grad_with_argmax']
    """
    if not callable(fn):
        raise TypeError(f"accelerate: fn must be a function, got {type(fn).__name__}")

    @wraps(fn, updated=())
    def accelerated(*args: Any, **kwargs: Any) -> Any:
        # A dict would be sorted by its keys.
        names, arguments = list(kwargs), (args, list(kwargs.values()))

        def call(copies: Any) -> Any:
            return fn(*copies[0], **dict(zip(names, copies[1], strict=True)))

        try:
            run = trace_and_rewrite(tracking_writes(call, arguments), arguments)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        else:
            result, writes = run()
            write_back(arguments, writes)
            return result
        result = fn(*args, **kwargs)  # If the fault is fn's own, it raises here.
        message = f"accelerate: the function runs as it is, since tracing it raised {cause}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return result

    return accelerated

"""The back ends: modules that each define the same functions, one for every kernel.

    threshold  sum_squares  pool  pool_grad  scatter  count_ties  gather_ties

`jax_ops.xla` defines what they compute. The others also take a plan, and have a function
`refusal(plan, types)` that says why they can't serve a call. One whose profile has `shortcuts`
also defines the function of each `kernel.Shortcut`.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

_MODULES = {"xla": "..xla", "native": "..native", "gpu": "..pallas.gpu", "tpu": "..pallas.tpu"}


def load(backend: str) -> ModuleType:
    """Imported on first use, since Pallas is slow to import."""
    return import_module(_MODULES[backend], __package__)


class Backend:
    """A back end's functions, with the `arguments` of one call filled in."""

    def __init__(self, name: str, *, partitioned: bool = False, **arguments: object) -> None:
        self._module, self._arguments = load(name), arguments
        self.partitioned = partitioned
        """Whether the compiler may split the call over devices."""

    def __getattr__(self, function: str) -> Callable[..., Any]:
        return partial(getattr(self._module, function), **self._arguments)

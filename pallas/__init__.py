"""Pallas kernels. Each takes arrays, a plan, and how to run: its `execution`."""

from typing import Literal

Execution = Literal["compiled", "interpreted", "checked"]
"""On the device; in the interpreter; or in the interpreter, with every access checked."""

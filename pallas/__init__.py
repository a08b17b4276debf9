"""Pallas kernels. Each takes arrays, a plan, and the `mode` in which to run."""

from typing import Literal

Mode = Literal["compiled", "interpreted", "checked"]
"""On the device; in the interpreter; or in the interpreter, with every access checked."""

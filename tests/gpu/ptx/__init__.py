"""Runs PTX in NumPy, so that what the compilers made of a kernel is tested with no GPU.

It knows the instructions that our kernels compile to, and raises on any other. It says nothing of
speed, and takes ptxas and the driver on trust.
"""

from .machine import run
from .memory import Allocation, Fault

__all__ = ["Allocation", "Fault", "run"]

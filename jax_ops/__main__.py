"""Checks every kernel of jax-ops against XLA on this machine's default device, and times both.

The exit status is 1 if any result differs.
"""

import argparse
import sys

from .self_check import run

if __name__ == "__main__":
    argparse.ArgumentParser(prog="python -m jax_ops", description=__doc__).parse_args()
    sys.exit(0 if run() else 1)

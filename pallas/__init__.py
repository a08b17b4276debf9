"""Pallas kernels. Each takes arrays, a plan, and how to run: its `execution`."""

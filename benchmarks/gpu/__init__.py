"""Checks and times the GPU kernels on a card. Run `python -m benchmarks.gpu --help`."""

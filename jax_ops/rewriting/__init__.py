"""Rewrites a traced program, so that its windows, scatters and gathers run on our kernels."""

"""Seeded random programs, timed under `accelerate` and without it."""

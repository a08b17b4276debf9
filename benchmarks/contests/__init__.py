"""Each computation as jax-ops, plain JAX and PyTorch would do it, with its data."""

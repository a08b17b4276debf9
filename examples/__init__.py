"""Programs that use jax-ops. Run each with `python -m examples.<name>`."""

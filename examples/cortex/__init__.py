"""A graph network on the surface of the cortex. Run it with `python -m examples.cortex`."""

"""Segments grey and white matter in a brain MRI. Run it with `python -m examples.mri`."""

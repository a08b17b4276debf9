"""All that is worth doing with ten minutes on a GPU. Run `python -m benchmarks.gpu --help`."""

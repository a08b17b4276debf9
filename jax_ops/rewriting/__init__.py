"""The machinery of `accelerate`. docs/architecture.md has a map of it."""

"""The cases and their targets."""

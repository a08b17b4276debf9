"""The public functions. Each checks its arguments and shapes, and then calls a primitive."""

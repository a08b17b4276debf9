import jax
import pytest


@pytest.fixture(autouse=True)
def _fast_compilation():
    """Spares LLVM's work, which is most of these tests' time. XLA's own passes still run."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)

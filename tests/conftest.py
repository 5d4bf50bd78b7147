import pytest

from adaptive_index.engine import compile_kernels


@pytest.fixture(autouse=True, scope="session")
def compiled_kernels():
    """Small searches would otherwise stay in numpy, and which path a test took would depend on the cache."""
    compile_kernels()

import pytest

from tests import libraries


@pytest.fixture(autouse=True, scope="session")
def stage_kernels():
    libraries.load("stages")

import zlib

import faiss
import numpy as np
import pytest

from tests import interrupts, libraries


def pytest_addoption(parser):
    parser.addoption("--check-bounds", action="store_true", help="check every load and store of the kernels")
    parser.addoption("--replay-interrupts", action="store_true", help="raise Ctrl-C where it did in the last failure")


def pytest_configure(config):
    if config.getoption("--check-bounds"):
        libraries.load("checked")
    if np.__version__.startswith("1."):
        np.testing.assert_allclose = with_strict(np.testing.assert_allclose)


def with_strict(assert_allclose):
    """numpy 1 lacks this argument."""

    def check(actual, desired, *arguments, strict=False, **options):
        if strict:
            assert (np.shape(actual), np.asarray(actual).dtype) == (np.shape(desired), np.asarray(desired).dtype)
        assert_allclose(actual, desired, *arguments, **options)

    return check


@pytest.fixture(autouse=True)
def kernels_stay_in_bounds():
    yield
    kernels, libraries.OUT_OF_BOUNDS[:] = libraries.OUT_OF_BOUNDS.copy(), []
    assert not kernels, "reached outside an array"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    key = f"interrupts/{zlib.crc32(item.nodeid.encode())}"
    interrupts.landings.clear()
    interrupts.replayed[:] = item.config.cache.get(key, []) if item.config.getoption("--replay-interrupts") else []
    try:
        return (yield)
    except BaseException as error:
        if interrupts.landings and not item.config.getoption("--replay-interrupts"):
            item.config.cache.set(key, interrupts.landings)
            error.add_note(f"The last Ctrl-C landed at {interrupts.landings[-1]}.")
            error.add_note(f"To replay them all: pytest --replay-interrupts '{item.nodeid}'")
        raise


@pytest.fixture
def set_threads():
    """Return a function that sets faiss's threads until the test ends."""
    usual = faiss.omp_get_max_threads()
    yield faiss.omp_set_num_threads
    faiss.omp_set_num_threads(usual)


@pytest.fixture
def one_thread(set_threads):
    """For tests that call faiss many times on a few rows. Its threads would spin, waiting for a busy core."""
    set_threads(1)

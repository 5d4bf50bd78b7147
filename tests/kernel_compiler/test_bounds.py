"""The checks of bounds can fail. Each array lies inside a larger one, so a missed access harms nothing."""

import numpy as np
import pytest

from adaptive_index.harness.paper.loop import fill_heaps
from tests import libraries
from tests.kernel_compiler import reaching


@pytest.fixture(scope="module", autouse=True)
def reaching_kernel():
    libraries.load("reaching")


def assert_caught(name, kernel, *arguments):
    with pytest.raises(IndexError, match=f"{name} reached outside an array"):
        kernel(*arguments)
    assert libraries.OUT_OF_BOUNDS.pop().endswith(name)


@pytest.mark.parametrize(
    ("way", "last"),
    [("READ", 31), ("WRITE", 31), ("ROW", 15), ("SLICE", 7), ("LOAD", 16), ("STORE", 16), ("IN_SUBROUTINE", 31)],
)
def test_one_element_beyond_either_end_is_caught(way, last):
    values = np.zeros(96, np.float32)[32:64]
    arguments = values, values.reshape(2, 16), getattr(reaching, way)
    for place in (0, last):
        reaching.reach(*arguments, place)
    for place in (-1, last + 1):
        assert_caught("reach", reaching.reach, *arguments, place)


def test_the_option_checks_the_packages_own_kernels(pytestconfig):
    if not pytestconfig.getoption("--check-bounds"):
        pytest.skip("needs --check-bounds")
    row, columns = np.zeros((3, 4), np.float32)[1:2], np.array([[0, 1, 2, 3]], np.uint32)
    answer = np.full((1, 1), np.inf, np.float32), np.full((1, 1), -1), np.zeros(1, np.int64)
    fill_heaps(row, row, columns, False, *answer)
    assert [part.item() for part in answer] == [0, 0, 4]
    assert_caught("fill_heaps", fill_heaps, row, row, columns + 1, False, *answer)

import faiss as real
import ml_dtypes
import numpy as np
import pandas as pd
import pytest

import adaptive_index as ai
from adaptive_index import faiss
from adaptive_index.flat import inputs
from tests.flat.support import ROWS, D

WITH_ZEROS = np.vstack([ROWS[:20], np.zeros((1, D), np.float32)])


def normalized_by_faiss(rows):
    rows = np.array(rows, np.float32, order="C")
    real.normalize_L2(rows)
    return rows


@pytest.mark.parametrize("dtype", ["f4", ">f4", "f2", ml_dtypes.bfloat16], ids=str)
@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, lambda x: x.repeat(2, 0)[::2]], ids=["C", "F", "gaps"])
def test_rows_are_normalized_as_faiss_would_in_float32(dtype, layout, monkeypatch):
    monkeypatch.setattr(inputs, "VALUES_IN_A_TILE", 4 * D)
    rows = layout(WITH_ZEROS.astype(dtype))
    expected = normalized_by_faiss(rows).astype(dtype)
    assert faiss.normalize_L2(rows) is None
    np.testing.assert_array_equal(rows, expected, strict=True)


def test_float64_keeps_its_precision_and_range():
    rows = np.array([[3, -4], [3e200, -4e200], [3e-200, -4e-200], [0, 0]])
    faiss.normalize_L2(rows)
    np.testing.assert_allclose(rows, [[0.6, -0.8]] * 3 + [[0, 0]], rtol=1e-15)


def test_read_only_views_that_work_in_faiss_go_on_working():
    view = WITH_ZEROS.copy().view()
    view.flags.writeable = False
    for rows in (view, np.frombuffer(WITH_ZEROS.tobytes(), np.float32).reshape(-1, D)):
        faiss.normalize_L2(rows)
        np.testing.assert_array_equal(rows, normalized_by_faiss(WITH_ZEROS))


@pytest.mark.parametrize(
    ("change", "values"),
    [
        (faiss.normalize_L2, WITH_ZEROS),
        (faiss.normalize_L2, WITH_ZEROS.astype(np.float16)),
        (faiss.matrix_bucket_sort_inplace, np.int32([[1, 1], [1, 0]])),
    ],
)
def test_a_mapped_file_is_changed_only_if_it_is_writable(change, values, tmp_path):
    path, expected = tmp_path / "values.npy", values.copy()
    np.save(path, values)
    change(expected)
    assert (expected != values).any()
    for read_only in (np.load(path, "r"), np.asarray(np.load(path, "r"))[1:]):
        with pytest.raises(ai.InputError, match="read-only"):
            change(read_only)
    change(np.load(path, "r+"))
    np.testing.assert_array_equal(np.load(path), expected)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.ones(3, np.float32), "reshape"),
        (np.ones((2, 2, 2), np.float32), "one vector per row"),
        (np.ones((2, 2), np.uint8), "floats, not uint8"),
        ([[1.0, 1.0]], "numpy array.*list"),
        (pd.DataFrame([[1.0, 1.0]]), "numpy array.*DataFrame"),
    ],
)
def test_what_cannot_be_normalized_in_place_is_described(given, message):
    with pytest.raises(ai.InputError, match=message):
        faiss.normalize_L2(given)
    assert (np.asarray(given) == 1).all()

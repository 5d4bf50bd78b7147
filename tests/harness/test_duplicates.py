import numpy as np
import pandas as pd
import pytest

import adaptive_index as ai
from adaptive_index import faiss
from adaptive_index.harness.duplicates import write_duplicates


@pytest.fixture
def repeats(tmp_path):
    def run(rows, metric=None, max_distance=None, min_similarity=None):
        paths = [tmp_path / "a.npy", tmp_path / "b.npy"]
        for path, some in zip(paths, np.array_split(np.asarray(rows), 2), strict=True):
            np.save(path, some)
        counts = write_duplicates(paths, tmp_path / "out.npz", metric, max_distance, min_similarity)
        with np.load(tmp_path / "out.npz") as out:
            np.testing.assert_array_equal(out["keep"], out["repeats"] == out["id"])
            assert counts == (len(rows), np.sum(~out["keep"]))
            return out["repeats"].tolist()

    return run


def one_by_one(is_near):
    found = []
    for row, near in enumerate(is_near):
        found.append(next((other for other in range(row) if found[other] == other and near[other]), row))
    return found


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.float64])
def test_each_metric_keeps_the_rows_that_a_plain_loop_keeps(repeats, dtype):
    rows = np.random.default_rng(0).integers(-3, 4, (200, 3))
    products, distances = rows @ rows.T, np.linalg.norm(rows[:, None] - rows, axis=2)
    lengths = np.maximum(np.linalg.norm(rows, axis=1), 1)
    stored = rows.astype(dtype)
    assert repeats(stored) == one_by_one(distances == 0)
    assert repeats(stored, "l2", max_distance=2) == one_by_one(distances <= 2)
    assert repeats(stored, "ip", min_similarity=12) == one_by_one(products >= 12)
    assert repeats(stored, "cosine", min_similarity=0.93) == one_by_one(products / np.outer(lengths, lengths) >= 0.93)


def test_a_cosine_of_1_finds_every_multiple_and_every_equal_row(repeats):
    rows = np.random.default_rng(0).standard_normal((50, 300))
    found = repeats(np.vstack([rows, 3 * rows, np.zeros((2, 300))]), "cosine", min_similarity=1)
    assert found == [*range(50), *range(50), 100, 100]


def test_the_default_takes_only_exact_copies_and_keeps_rows_with_nan(repeats):
    with pytest.warns(UserWarning, match="2 of 5 rows hold NaN or an infinity.* the first is row 2"):
        assert repeats(np.float32([[0], [1e-45], [np.nan], [np.nan], [-0.0]])) == [0, 1, 2, 3, 0]


def test_a_prepared_id_map_gives_its_own_ids(tmp_path):
    rows, index = np.random.default_rng(0).random((1500, 8)), faiss.IndexIDMap(ai.AdaptiveFlatIndex(8))
    index.add_with_ids(np.vstack([rows, rows[:2]]), 5000 - np.arange(1502))
    index.prepare()
    ai.write_index(index, tmp_path / "a.faiss")
    assert write_duplicates([tmp_path / "a.faiss"], tmp_path / "out.csv", None, None, None) == (1502, 2)
    assert pd.read_csv(tmp_path / "out.csv").query("not keep")[["id", "repeats"]].values.tolist() == [
        [3500, 5000],
        [3499, 4999],
    ]


def test_the_files_of_a_folder_are_named_and_stay_text(tmp_path):
    for name in ("=cat", "copy"):
        np.save(tmp_path / name, np.ones(3))
    write_duplicates([tmp_path], tmp_path / "out.csv", None, None, None)
    assert pd.read_csv(tmp_path / "out.csv")[["name", "keep"]].values.tolist() == [
        ["'=cat.npy", True],
        ["copy.npy", False],
    ]

import h5py
import numpy as np
import pandas as pd
import pytest

from adaptive_index.datafiles import FileOptions
from adaptive_index.harness.workload import load_workload

ROWS = np.random.default_rng(0).standard_normal((200, 4)).astype(np.float32)


@pytest.mark.parametrize(("queries", "count"), [(None, 20), (np.int64(3), 3)])
def test_held_out_queries_leave_the_base(queries, count):
    workload = load_workload(pd.DataFrame(ROWS), queries)
    assert len(workload.queries) == count
    assert sorted(map(tuple, [*workload.base, *workload.queries])) == sorted(map(tuple, ROWS))


def test_queries_come_from_the_data_unless_others_are_given(tmp_path):
    np.savez(tmp_path / "both.npz", base=ROWS, queries=ROWS[:9] + 1)
    np.save(tmp_path / "other.npy", ROWS[:2] + 2)
    for queries, expected in ((None, ROWS[:9] + 1), (4, ROWS[:4] + 1), (tmp_path / "other.npy", ROWS[:2] + 2)):
        workload = load_workload(tmp_path / "both.npz", queries)
        np.testing.assert_array_equal(workload.base, ROWS)
        np.testing.assert_array_equal(workload.queries, expected)


def test_the_metric_is_the_files_unless_another_is_given(tmp_path):
    for distance in ("angular", "jaccard"):
        with h5py.File(tmp_path / f"{distance}.hdf5", "w") as file:
            file["train"], file["test"], file.attrs["distance"] = [[3, 4], [0, 0]], [[0, 2]], distance
    angular = load_workload(tmp_path / "angular.hdf5")
    assert angular.metric == "cosine"
    np.testing.assert_allclose([*angular.base, *angular.queries], [[0.6, 0.8], [0, 0], [0, 1]])
    assert load_workload(tmp_path / "jaccard.hdf5", metric="l2").base[0].tolist() == [3, 4]
    with pytest.raises(ValueError, match="the file's metric 'jaccard'"):
        load_workload(tmp_path / "jaccard.hdf5")


@pytest.mark.parametrize("distance", ["Angular", np.bytes_("angular"), ["angular"], np.array([b"angular"])])
def test_the_metric_is_read_however_the_file_stores_its_text(tmp_path, distance):
    with h5py.File(tmp_path / "set.hdf5", "w") as file:
        file["train"], file.attrs["distance"] = ROWS, distance
    assert load_workload(tmp_path / "set.hdf5").metric == "cosine"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((ROWS, ROWS[:, :3]), "queries have 3 dimensions, but the base has 4"),
        ((ROWS, 200), "cannot hold out 200 queries from 200 rows"),
        ((ROWS, 0), "at least 1"),
        ((ROWS[:0],), r"shape is \(0, 4\)"),
        (([[1, 2], [np.nan, 0], [1e39, 0]],), r"row 1 holds NaN .* \(2 such rows"),
        ((ROWS, None, "l3"), "unknown metric 'l3'"),
    ],
)
def test_bad_input_gets_its_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        load_workload(*arguments)


@pytest.mark.parametrize(("distance", "metric"), [("cosine", "cosine"), ("normalized", "cosine"), ("ip", "ip")])
def test_the_words_of_vibe_are_understood(tmp_path, distance, metric):
    with h5py.File(tmp_path / "set.hdf5", "w") as file:
        file.update(train=ROWS, test=ROWS[:2], learn=ROWS[:9], neighbors=np.ones((2, 5), int))
        file.attrs["distance"] = distance
    workload = load_workload(tmp_path / "set.hdf5")
    assert (workload.metric, len(workload.base), len(workload.queries)) == (metric, 200, 2)


def test_the_base_may_be_a_list_of_files_and_the_query_flat(tmp_path):
    np.save(tmp_path / "a.npy", ROWS[:50])
    np.save(tmp_path / "b.npy", ROWS[50:])
    workload = load_workload([tmp_path / "a.npy", str(tmp_path / "b.npy")], ROWS[0])
    np.testing.assert_equal((workload.base, workload.queries), (ROWS, ROWS[:1]))


@pytest.mark.parametrize(("names", "query_array"), [(("train", "test"), None), (("image", "text"), "text")])
def test_a_table_may_hold_its_queries_in_another_column(tmp_path, names, query_array):
    pd.DataFrame(dict(zip(names, (list(ROWS), list(ROWS + 1)), strict=True))).to_parquet(tmp_path / "a.parquet")
    workload = load_workload(tmp_path / "a.parquet", options=FileOptions(query_array=query_array))
    np.testing.assert_equal((workload.base, workload.queries), (ROWS, ROWS + 1))

import re
import struct
import sys
import tracemalloc

import faiss
import h5py
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from faiss.contrib.vecs_io import ivecs_read

import adaptive_index as ai
from adaptive_index.datafiles import open_vectors
from adaptive_index.datafiles.metrics import unit_length
from adaptive_index.datafiles.parts import Part
from adaptive_index.harness import ground_truth
from tests import oracle


@pytest.fixture
def search(tmp_path):
    def run(rows, queries, k, metric=None, chunk_rows=None):
        np.save(tmp_path / "base.npy", rows)
        np.save(tmp_path / "queries.npy", queries)
        paths = [tmp_path / name for name in ("base.npy", "queries.npy", "out.npz")]
        ground_truth.write_ground_truth(paths[:1], *paths[1:], k, metric, chunk_rows)
        with np.load(paths[-1]) as out:
            return out["distances"], out["ids"]

    return run


@pytest.mark.filterwarnings("ignore:.*hold NaN")
@pytest.mark.parametrize("metric", ["l2", "ip"])
@pytest.mark.parametrize(("chunk_rows", "k"), [(None, 10), (64, 10), (7, 10), (100, 400)])
def test_any_chunking_gives_the_oracles_bits_ties_infinities_and_padding_included(
    search, monkeypatch, metric, chunk_rows, k
):
    monkeypatch.setattr(ground_truth, "_QUERIES_AT_ONCE", 4)
    rng = np.random.default_rng(0)
    rows, queries = (rng.integers(-2, 3, (n, 3)).astype(np.float32) for n in (300, 9))
    rows[5, 0], rows[150, 1], rows[299, 2] = np.nan, np.inf, -np.inf
    np.testing.assert_equal(search(rows, queries, k, metric, chunk_rows), oracle.search(rows, queries, k, metric))


def test_distances_that_only_float64_tells_apart_keep_their_order_across_chunks(search):
    rows = np.array([[4096, 0.5], [4096, 0.25], [4096, 0]], np.float32)
    distances, ids = search(rows, np.zeros((1, 2), np.float32), 3, chunk_rows=1)
    assert len(set(distances[0])) == 1
    assert ids.tolist() == [[2, 1, 0]]


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_cosine_does_not_depend_on_the_size_of_the_values(search, size):
    rows = np.random.default_rng(0).standard_normal((20, 3))
    assert search(size * rows, -size * rows, 1, "cosine")[1].tolist() == search(rows, -rows, 1, "cosine")[1].tolist()


def test_float64_files_are_searched_as_stored(search):
    rows = 1.7e9 + np.array([[3.0], [2], [1], [0]])
    np.testing.assert_equal(search(rows, rows[-1:], 4), ([[0, 1, 4, 9]], [[3, 2, 1, 0]]))


def test_cosine_ignores_length_and_scores_a_zero_row_as_unrelated(search):
    similarities, ids = search(np.array([[-9, 0], [0, 0], [30, 40], [1, 0]]), np.array([[2, 0]]), 4, "cosine")
    assert ids.tolist() == [[3, 2, 1, 0]]
    np.testing.assert_allclose(similarities, [[1, 0.6, 0, -1]])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_memory_follows_the_chunk_and_not_the_base(tmp_path, save):
    rows = np.random.default_rng(0).integers(0, 9, (200_000, 32), np.uint8)
    save(tmp_path / "set.npz", base=rows, queries=rows[-2:])
    arguments = ([tmp_path / "set.npz"], tmp_path / "set.npz", tmp_path / "out.npz", 1, None, 2000)
    ground_truth.write_ground_truth(*arguments)  # loads the kernels
    tracemalloc.start()
    try:
        ground_truth.write_ground_truth(*arguments)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < rows.nbytes / 2
    assert np.load(tmp_path / "out.npz")["ids"].tolist() == [[199_998], [199_999]]


def test_an_id_map_gives_its_own_ids_and_metric_and_ivecs_refuses_ids_that_do_not_fit(tmp_path):
    index = faiss.IndexIDMap(faiss.IndexFlatIP(1))
    paths = [tmp_path / name for name in ("index", "queries.npy", "out.ivecs")]
    np.save(paths[1], [[1.0]])
    index.add_with_ids(np.array([[1.0], [2.0]]), np.array([70, 80]))
    faiss.write_index(index, str(paths[0]))
    ground_truth.write_ground_truth(paths[:1], *paths[1:], 3, None)
    assert ivecs_read(paths[2]).tolist() == [[80, 70, -1]]

    index.add_with_ids(np.array([[3.0]]), np.array([2**40]))
    faiss.write_index(index, str(paths[0]))
    with pytest.raises(ValueError, match=f"id {2**40} does not fit"):
        ground_truth.write_ground_truth(paths[:1], *paths[1:], 3, None)
    assert ivecs_read(paths[2]).tolist() == [[80, 70, -1]]
    assert sorted(tmp_path.iterdir()) == sorted(paths)


@pytest.fixture
def written(tmp_path):
    def write(name, rows, query, k, metric=None, **options):
        if isinstance(rows, faiss.Index):
            faiss.write_index(rows, str(tmp_path / "base.npy"))
        else:
            np.save(tmp_path / "base.npy", np.float32(rows))
        np.save(tmp_path / "query.npy", np.float32(query))
        ground_truth.write_ground_truth(
            [tmp_path / "base.npy"], tmp_path / "query.npy", tmp_path / name, k, metric, **options
        )
        return tmp_path / name

    return write


@pytest.mark.parametrize("name", ["truth.bin", "truth.ibin"])
def test_big_anns_layout_holds_squared_distances_or_inner_products(written, name):
    rows = [[9], [1], [3]]
    assert written(name, rows, [0], 2).read_bytes() == struct.pack("<4I2f", 1, 2, 1, 2, 1, 9)
    assert written(name, rows, [[2], [-1]], 2, "ip").read_bytes() == struct.pack(
        "<6I4f", 2, 2, 0, 2, 1, 2, 18, 6, -1, -3
    )
    assert written(name, rows[:1], [0], 2).read_bytes() == struct.pack("<4i2f", 1, 2, 0, -1, 81, oracle.PADDING)


@pytest.mark.parametrize(
    ("metric", "word", "neighbours", "distances"),
    [
        ("l2", "euclidean", [1, 2, 0, -1], [3, 5, 80**0.5, np.inf]),
        ("cosine", "angular", [0, 1, 2, -1], [0.4, 1, 2, np.inf]),
        ("ip", "ip", [0, 1, 2, -1], [-12, 0, 6, np.inf]),
    ],
)
@pytest.mark.filterwarnings("ignore:VIBE reads the 100th")
def test_ann_benchmarks_layout_holds_the_data_and_true_distances(written, metric, word, neighbours, distances):
    rows = [[6, 8], [0, 5**0.5], [-3, 0]]
    with h5py.File(written("truth.hdf5", rows, [2, 0], 4, metric)) as file:
        assert dict(file.attrs) == {"type": "dense", "distance": word, "dimension": 2, "point_type": "float"}
        np.testing.assert_equal((file["train"][:], file["test"][:]), (np.float32(rows), [[2, 0]]))
        assert file["neighbors"][:].tolist() == [neighbours]
        np.testing.assert_allclose(file["distances"], [distances], rtol=1e-6)


@pytest.mark.parametrize(
    ("metric", "word", "average"),
    [("l2", "euclidean", (8 + 80**0.5) / 3), ("cosine", "cosine", 3.4 / 3), ("ip", "ip", -2)],
)
def test_vibe_gets_its_own_word_and_the_average_distances(written, monkeypatch, metric, word, average):
    monkeypatch.setattr("adaptive_index.harness.answers._VALUES_AT_ONCE", 4)
    with h5py.File(written("a.hdf5", [[6, 8], [0, 5**0.5], [-3, 0]], [2, 0], 100, metric, hdf5_for="vibe")) as file:
        assert file["distances"].shape == (1, 100)
        assert file.attrs["distance"] == word
        np.testing.assert_allclose(file["avg_distances"], [average], rtol=1e-6)


def test_too_few_neighbours_for_vibe_are_refused_if_it_was_asked_for(written):
    with pytest.raises(ValueError, match="needs -k 100 or more"):
        written("a.hdf5", [[1]], [2], 99, hdf5_for="vibe")
    with pytest.warns(UserWarning, match="needs -k 100 or more"):
        written("a.hdf5", [[1]], [2], 99, "ip")


@pytest.mark.parametrize("metric", ["l2", "cosine"])
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_rows_and_queries_that_are_not_finite_are_counted_and_the_first_is_named(search, dtype, metric):
    rows = np.ones((9, 2), dtype)
    rows[4, 0], rows[5, 1], rows[8] = np.inf, np.nan, -np.inf
    with pytest.warns(UserWarning, match="NaN") as caught:
        search(rows, rows[3:6], 1, metric, chunk_rows=2)
    of_queries, of_rows = (str(warning.message) for warning in caught)
    assert re.search(r"queries\.npy: 2 of 3 queries hold NaN or an infinity.* the first is row 1$", of_queries)
    assert re.search(r"base\.npy: 3 of 9 rows hold NaN or an infinity.* the first is row 4$", of_rows)


def test_bytes_go_into_hdf5_as_floats_since_the_suites_subtract_them(tmp_path):
    np.save(tmp_path / "a.npy", np.uint8([[1], [200]]))
    ground_truth.write_ground_truth([tmp_path / "a.npy"], tmp_path / "a.npy", tmp_path / "a.h5", 1, None)
    with h5py.File(tmp_path / "a.h5") as file:
        assert (file["test"][0] - file["train"][1]).tolist() == [-199]


@pytest.mark.parametrize("metric", [faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT])
@pytest.mark.parametrize("description", ["L2norm,Flat", "IDMap,L2norm,Flat"])
def test_an_index_with_l2norm_scales_the_queries_too(written, description, metric):
    index, rows = faiss.index_factory(2, description, metric), np.float32([[0, 9], [-2, 0], [4, 0]])
    index.add_with_ids(rows, np.arange(3)) if "IDMap" in description else index.add(rows)
    with np.load(written("a.npz", index, [8, 0], 3)) as out:
        assert out["ids"].tolist() == [[2, 0, 1]]
        assert out["distances"].tolist() == [[0, 2, 4] if metric == faiss.METRIC_L2 else [1, 0, -1]]


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.uint8, np.int8])
def test_narrow_rows_reach_the_engine_as_they_are_and_give_the_bits_of_float32(
    search, tmp_path, monkeypatch, dtype, metric
):
    rows = np.random.default_rng(0).uniform(-120 * (dtype != np.uint8), 120, (300, 5)).astype(dtype)
    expected = search(rows.astype(np.float32), rows[:9].astype(np.float32), 7, metric)
    seen, usual = set(), Part.search

    def spy(part, queries, *arguments):
        seen.add((part.rows.itemsize, queries.itemsize))
        return usual(part, queries, *arguments)

    monkeypatch.setattr(Part, "search", spy)
    path = tmp_path / "a.safetensors"
    safetensors.numpy.save_file({"base": rows, "queries": rows[:9]}, path)
    ground_truth.write_ground_truth([path], path, tmp_path / "a.npz", 7, metric, 100)
    with np.load(tmp_path / "a.npz") as out:
        np.testing.assert_equal((out["distances"], out["ids"]), expected)
    assert seen == {(8, 8) if metric == "cosine" else (rows.itemsize, 4)}


def test_an_id_map_gives_big_ann_its_ids_and_ann_benchmarks_positions_in_train(written):
    index = faiss.IndexIDMap(faiss.IndexFlatL2(1))
    index.add_with_ids(np.array([[9.0], [1.0]]), np.array([70, 2**31]))
    assert written("truth.bin", index, [0], 2).read_bytes() == struct.pack("<4I2f", 1, 2, 2**31, 70, 1, 81)
    index.add_with_ids(np.array([[3.0]]), np.array([-5]))
    with pytest.raises(ValueError, match="id -5 does not fit"):
        written("truth.bin", index, [0], 2)
    with h5py.File(written("truth.h5", index, [0], 2)) as file:
        assert file["neighbors"][:].tolist() == [[1, 2]]


def test_a_missing_library_shows_before_the_search(written, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    monkeypatch.setattr(ground_truth, "_stream", None)
    with pytest.raises(ImportError, match="pip install h5py"):
        written("truth.hdf5", [[1]], [0], 1)


def test_multiples_of_a_row_tie_under_cosine_and_so_come_by_id(search):
    rows = np.array([[3.0, 7, 11]]) * np.arange(40, 0, -1)[:, None]
    assert search(rows, np.array([[1.0, 2, 5]]), 40, "cosine")[1].tolist() == [list(range(40))]


@pytest.fixture
def with_layouts(tmp_path, monkeypatch):
    """Search a base of two index files with layouts among other files. Return the rows of each pruned search."""
    rng = np.random.default_rng(0)
    rows, queries = (rng.integers(-9, 10, (n, 12)).astype(np.float32) for n in (5100, 7))
    paths = [tmp_path / name for name in ("a.npy", "b.faiss", "c.npy", "d.faiss", "queries.npy", "out.npz")]
    for path, some in zip(paths, [*np.split(rows, [50, 2050, 2100]), queries], strict=False):
        if path.suffix == ".npy":
            np.save(path, some)
        else:
            index = ai.AdaptiveFlatIndex(12, ai.METRIC_INNER_PRODUCT)
            index.add(some[:-30])
            index.prepare()
            index.add(some[-30:])  # which the layout lacks
            ai.write_index(index, path)
    pruned, search = [], Part.search

    def spy(part, some, *arguments):
        if part.engine.preparer.layout:
            pruned.append(len(part.rows))
        return search(part, some, *arguments)

    monkeypatch.setattr(Part, "search", spy)
    monkeypatch.setattr("adaptive_index.engine.preparing.Preparer.make_up_for", lambda *_: False)

    def run(metric, chunk_rows):
        ground_truth.write_ground_truth(paths[:4], *paths[4:], 5, metric, chunk_rows)
        with np.load(paths[-1]) as out:
            if metric == "cosine":
                expected = oracle.search(unit_length(rows), unit_length(queries), 5, "ip")
            else:
                expected = oracle.search(rows, queries, 5, metric or "ip")
            np.testing.assert_equal((out["distances"], out["ids"]), expected)
        return pruned

    return run


@pytest.mark.parametrize(
    ("metric", "chunk_rows", "pruned"),
    [(None, None, [2000, 3000]), ("ip", 2500, [2000]), ("ip", 700, []), ("l2", None, []), ("cosine", None, [])],
)
def test_a_saved_layout_is_used_if_it_suits_the_metric_and_the_chunks(with_layouts, metric, chunk_rows, pruned):
    assert with_layouts(metric, chunk_rows) == pruned


@pytest.mark.skipif(not hasattr(faiss, "IO_FLAG_MMAP_IFC"), reason="this faiss cannot map a flat index")
def test_an_index_file_is_verified_once_and_never_loaded(tmp_path, monkeypatch):
    index, paths, verified = ai.AdaptiveFlatIndex(64), [tmp_path / "a.faiss", tmp_path / "b.faiss"], []
    rows = np.random.default_rng(0).random((40_000, 64), np.float32)
    index.add(rows)
    for path in paths:
        ai.write_index(index, path)
    np.save(tmp_path / "q.npy", rows[-1])
    monkeypatch.setattr("adaptive_index.datafiles.flat_index.verify_checksum", verified.append)
    monkeypatch.setattr("adaptive_index.flat.file_format.Outline.load", None)
    ground_truth.write_ground_truth(paths, tmp_path / "q.npy", tmp_path / "out.npz", 2, None, 9000)
    assert verified == paths
    assert np.load(tmp_path / "out.npz")["ids"].tolist() == [[39_999, 79_999]]


def test_an_index_file_that_is_replaced_before_its_turn_is_named(tmp_path):
    index = ai.AdaptiveFlatIndex(4)
    index.add(np.random.default_rng(0).random((2000, 4)))
    index.prepare()
    ai.write_index(index, tmp_path / "rows.faiss")
    with open_vectors([tmp_path / "rows.faiss"]) as file:
        index.remove_ids([0])
        ai.write_index(index, tmp_path / "rows.faiss")
        with pytest.raises(ValueError, match=r"rows\.faiss: the file has changed"):
            Part.saved(file.layouts[0], mapped=True)

"""ShardedIndex on real clusters of worker processes, which listen on loopback only."""

import os
import pickle
import signal
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from faiss.contrib.vecs_io import fvecs_write

import adaptive_index as ai
import adaptive_index.faiss
from adaptive_index.engine import Kind
from tests import oracle

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

from adaptive_index.distributed import ShardedIndex, ShardError, _shard_of_block  # noqa: E402

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
ROWS, QUERIES = (RNG.integers(-2, 3, (n, 6)).astype(np.float32) for n in (12_000, 20))  # full of ties


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / name for name in ("few.fvecs", "none.npy", "most.npy", "rest.npz")]
    fvecs_write(paths[0], ROWS[:3])
    np.save(paths[1], ROWS[:0])
    np.save(paths[2], ROWS[3:9000].astype(np.float64))
    np.savez(paths[3], base=ROWS[9000:].astype(np.int8))
    return paths


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def kill_holder(client, shard):
    """Kill the worker of this test's cluster that holds a shard, and wait until the scheduler knows."""
    address = client.who_has([shard])[shard.key][0]
    os.kill(client.run(os.getpid, workers=[address])[address], signal.SIGKILL)
    wait_for(lambda: address not in client.nthreads())


@pytest.mark.parametrize(("metric", "word"), [(ai.METRIC_L2, "l2"), (ai.METRIC_INNER_PRODUCT, "ip")])
def test_uneven_and_empty_shards_give_the_bits_of_one_index(client, files, metric, word):
    whole = ai.AdaptiveFlatIndex(6, metric)
    whole.add(ROWS)
    array = da.from_array(ROWS, chunks=((3, 0, 8997, 3000), (4, 2)))
    for index in (ShardedIndex(client, array, metric), ShardedIndex(client, files, metric, shard_rows=5000)):
        assert (index.ntotal, index.d) == ROWS.shape
        for k in (1, 50, 12_005):
            found = index.search(QUERIES, k)
            assert [part.dtype for part in found] == [np.float32, np.int64]
            np.testing.assert_equal(found, oracle.search(ROWS, QUERIES, k, word))
            np.testing.assert_equal(found, whole.search(QUERIES, k))
        assert index.search(QUERIES[:0], 3)[1].shape == (0, 3)


def test_scores_that_only_float64_tells_apart_keep_their_order_across_shards(client):
    rows = np.array([[4096, 0.5], [np.nan, 0], [np.inf, 0], [4096, 0.25], [4096, 0]], np.float32)
    assert ShardedIndex(client, da.from_array(rows, chunks=1)).search([[0, 0]], 5)[1].tolist() == [[4, 3, 0, 2, -1]]


def test_float64_chunks_of_unknown_size_are_rounded_and_numbered_as_one_index_would(client):
    array = da.random.default_rng(0).normal(size=(3000, 6), chunks=(1000, 6))
    array = array[array[:, 0] > 0]
    expected = oracle.search(array.compute().astype(np.float32), QUERIES, 5)
    np.testing.assert_equal(ShardedIndex(client, array).search(QUERIES, 5), expected)


def test_shards_stay_put_report_their_size_and_go_with_the_index(client, tmp_path):
    rows = RNG.standard_normal((80_000, 32), np.float32)
    np.save(tmp_path / "rows.npy", rows)
    index = ShardedIndex(client, tmp_path / "rows.npy", shard_rows=40_000)
    keys = [shard.key for shard in index._shards]
    places = dict(client.who_has(index._shards))
    assert len(set(map(tuple, places.values()))) == 2
    for _ in range(10):
        index.search(rows[:50], 3)
    assert dict(client.who_has(index._shards)) == places
    assert rows.nbytes * 1.05 < sum(client.nbytes(keys, summary=False).values()) < rows.nbytes * 3
    del index
    wait_for(lambda: not set(keys) & set(client.who_has()))


def test_the_size_that_a_shard_reports_is_the_memory_that_it_holds():
    rows = RNG.standard_normal((50_000, 64), np.float32)
    _shard_of_block(rows, 64, Kind.L2)  # loads the kernels
    tracemalloc.start()
    try:
        shard = _shard_of_block(rows, 64, Kind.L2)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert dask.sizeof.sizeof(shard) == pytest.approx(held, rel=0.02)


@pytest.fixture
def index_file(tmp_path):
    """Its layout was made in two steps, so that its two segments tell it from one that a worker builds."""
    index = adaptive_index.faiss.IndexIDMap(ai.AdaptiveFlatIndex(6))
    for some in np.split(ROWS, [10_000]):
        index.add_with_ids(some, np.full(len(some), 7))
        index.prepare()
    ai.write_index(index, tmp_path / "rows.faiss")
    return tmp_path / "rows.faiss"


@pytest.mark.parametrize(
    ("metric", "word", "shard_rows", "segments"),
    [
        (ai.METRIC_L2, "l2", 12_000, [[10_000, 2000]]),
        (ai.METRIC_L2, "l2", 6000, [[6000], [6000]]),
        (ai.METRIC_INNER_PRODUCT, "ip", 12_000, [[12_000]]),
    ],
)
def test_a_whole_index_file_of_the_same_metric_keeps_its_layout(client, index_file, metric, word, shard_rows, segments):
    index = ShardedIndex(client, index_file, metric, shard_rows=shard_rows)
    np.testing.assert_equal(index.search(QUERIES, 9), oracle.search(ROWS, QUERIES, 9, word))

    def segment_rows(shard):
        layout = shard.part.engine.preparer.layout
        return [size.rows for size in layout.segment_sizes] if layout else []

    assert client.gather(client.map(segment_rows, index._shards)) == segments


@pytest.mark.parametrize("shard_rows", [12_000, 5000])
@pytest.mark.parametrize("place", [5000, ROWS.nbytes + 5000, -5000], ids=["rows", "ids", "layout"])
def test_a_damaged_index_file_is_named(client, index_file, place, shard_rows):
    content = bytearray(index_file.read_bytes())
    content[place] ^= 1
    index_file.write_bytes(content)
    with pytest.raises(ShardError, match=r"rows\.faiss is damaged"):
        ShardedIndex(client, index_file, shard_rows=shard_rows)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.uint8, np.int8])
def test_narrow_rows_keep_their_size_and_give_the_same_bits(client, tmp_path, dtype):
    rows = (ROWS + 2 * (dtype == np.uint8)).astype(dtype)
    safetensors.numpy.save_file({"rows": rows}, tmp_path / "a.safetensors")
    for vectors in (tmp_path / "a.safetensors", da.from_array(rows, chunks=(7000, 6))):
        index = ShardedIndex(client, vectors, shard_rows=7000)
        index._shards[0] = client.submit(pickle.loads, client.submit(pickle.dumps, index._shards[0]))
        assert sum(client.gather(client.map(lambda shard: shard.part.rows.nbytes, index._shards))) == rows.nbytes
        np.testing.assert_equal(index.search(QUERIES / 3, 9), oracle.search(rows.astype(np.float32), QUERIES / 3, 9))


def test_the_options_of_a_table_reach_the_workers(client, tmp_path):
    (tmp_path / "a.tsv").write_text("2019\t2020\n1,250\t980\n")
    index = ShardedIndex(client, tmp_path / "a.tsv", header=True, decimal=".")
    np.testing.assert_equal(index.search([[1250, 981]], 1), ([[1]], [[0]]))


def test_a_folder_gives_its_shards_in_the_order_of_their_numbers(client, tmp_path):
    for number, rows in ((1, ROWS[:0]), (2, ROWS[:50]), (10, ROWS[50:200])):
        np.savetxt(tmp_path / f"part-{number}.csv", rows, header="a b c d e f", comments="")
    (tmp_path / "_SUCCESS").touch()
    np.testing.assert_equal(ShardedIndex(client, tmp_path).search(QUERIES, 9), oracle.search(ROWS[:200], QUERIES, 9))
    with pytest.warns(UserWarning, match=r"part-10\.csv comes before .*part-2\.csv"):
        ShardedIndex(client, sorted(tmp_path.glob("*.csv")))


def test_the_client_never_opens_the_files(client, files, monkeypatch):
    monkeypatch.setattr("adaptive_index.distributed.open_file", None)  # in this process only
    assert ShardedIndex(client, files).ntotal == len(ROWS)


def test_a_shard_that_dask_spills_or_moves_answers_as_before(client, files, index_file):
    index = ShardedIndex(client, [index_file, *files])
    index._shards = [client.submit(pickle.loads, client.submit(pickle.dumps, shard)) for shard in index._shards]
    np.testing.assert_equal(index.search(QUERIES, 9), oracle.search(np.vstack([ROWS, ROWS]), QUERIES, 9))


def test_a_worker_killed_during_a_search_costs_no_row(client, files):
    index = ShardedIndex(client, files)
    shard = index._shards[2]
    (address,) = client.who_has([shard])[shard.key]
    # Keep the worker's only thread busy, so that the search is sure to be under way when the worker dies.
    started, release = distributed.Event(), distributed.Event()
    blocker = client.submit(lambda: (started.set(), release.wait()), workers=[address])
    assert started.wait(60)
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(index.search, QUERIES, 50)
        wait_for(lambda: any("search" in str(key) for key in client.processing()[address]))
        assert not answer.done()
        kill_holder(client, shard)
        blocker.cancel()
        np.testing.assert_equal(answer.result(timeout=120), oracle.search(ROWS, QUERIES, 50))


def test_a_search_with_no_worker_left_times_out_is_cancelled_and_works_once_one_joins(files):
    settings = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, **settings) as cluster, distributed.Client(cluster) as client:
        index = ShardedIndex(client, files)
        cluster.scale(0)
        wait_for(lambda: not client.nthreads())
        with pytest.raises(TimeoutError, match=r"4 of 4 shards did not answer in time, first .*few\.fvecs") as kept:
            index.search(QUERIES, 3, timeout=0.5)
        assert kept.traceback
        wait_for(lambda: not any("search" in str(key) for key in list(cluster.scheduler.tasks)))
        cluster.scale(1)
        np.testing.assert_equal(index.search(QUERIES, 3, timeout=120), oracle.search(ROWS, QUERIES, 3))


def test_the_timeout_covers_an_answer_that_is_lost_after_it_was_announced(client, files, monkeypatch):
    index = ShardedIndex(client, files[:1])
    index._shards = [client.submit(lambda: None, workers=["no such worker"])]
    monkeypatch.setattr("adaptive_index.distributed.as_completed", lambda futures, **options: futures)
    with pytest.raises(TimeoutError, match="1 of 1 shards"):
        index.search(QUERIES, 1, timeout=0.2)


def test_the_format_and_the_array_reach_the_workers(client, tmp_path):
    with (tmp_path / "part-0").open("wb") as file:
        np.savez(file, image=ROWS[:50], text=ROWS[50:200])
    index = ShardedIndex(client, tmp_path / "part-0", format="npz", array="text", shard_rows=100)
    np.testing.assert_equal(index.search(QUERIES, 3), oracle.search(ROWS[50:200], QUERIES, 3))


def test_a_changed_or_deleted_file_is_named(client, files):
    index = ShardedIndex(client, files)
    np.save(files[2], ROWS[:10])
    with pytest.raises(ShardError, match=r"rows 0:8997 of .*most\.npy: .*has changed"):
        index.search(QUERIES, 1)
    fresh = ShardedIndex(client, files)
    assert fresh.ntotal == 3013
    files[0].unlink()
    with pytest.raises(ShardError, match=r"few\.fvecs: FileNotFoundError"):
        fresh.search(QUERIES, 1)


def test_a_shard_that_is_rebuilt_from_other_rows_is_named_even_if_its_file_looks_the_same(client, files):
    index, before = ShardedIndex(client, files), files[0].stat()
    fvecs_write(files[0], ROWS[:3] + 1)
    os.utime(files[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    kill_holder(client, index._shards[0])
    with pytest.raises(ShardError, match=r"few\.fvecs: .*rebuilt, and its rows have changed"):
        index.search(QUERIES, 1)


def test_a_shard_that_cannot_be_rebuilt_is_named(client, files):
    chunk = da.from_delayed(dask.delayed(np.load)(files[2]), (8997, 6), float)
    index = ShardedIndex(client, da.concatenate([da.zeros((5, 6)), chunk]))
    files[2].unlink()
    kill_holder(client, index._shards[1])
    with pytest.raises(ShardError, match=r"chunk 1 of the array: FileNotFoundError.*most\.npy"):
        index.search(QUERIES, 1)


def test_a_file_that_cannot_be_read_or_does_not_fit_is_named(client, files, tmp_path):
    np.save(tmp_path / "narrow.npy", ROWS[:, :2])
    with pytest.raises(ShardError, match=r"narrow\.npy has 2 dimensions, but .*few\.fvecs has 6"):
        ShardedIndex(client, [*files, tmp_path / "narrow.npy"])
    files[2].write_bytes(files[2].read_bytes()[:500])
    with pytest.raises(ShardError, match=r"most\.npy: the file is cut short"):
        ShardedIndex(client, files)


@pytest.mark.parametrize("shape", [(5, 4), (5, 9), (30,)])
def test_a_chunk_that_is_not_what_its_array_declares_is_named(client, shape):
    chunk = da.from_delayed(dask.delayed(np.zeros)(shape), (5, 6), float)
    with pytest.raises(ShardError, match=r"chunk 1 of the array: .*the chunk"):
        ShardedIndex(client, da.concatenate([da.zeros((5, 6)), chunk]))


def test_the_client_need_not_be_the_default_one(cluster, files):
    with distributed.Client(cluster, set_as_default=False) as client:
        for vectors in (files, da.from_array(ROWS, chunks=(5000, 6))):
            np.testing.assert_equal(ShardedIndex(client, vectors).search(QUERIES, 3), oracle.search(ROWS, QUERIES, 3))


def test_bad_arguments_get_their_cause(client, files):
    index = ShardedIndex(client, files[:1])
    for call, cause in (
        (lambda: index.search(QUERIES[:, :2], 1), "2 columns, but the index has d = 6"),
        (lambda: index.search(QUERIES, 0), "k must be at least 1"),
        (lambda: index.search(QUERIES, 1, timeout=0), "timeout must be"),
        (lambda: index.search(QUERIES, 1, timeout="5s"), "timeout must be"),
        (lambda: ShardedIndex(client, []), "empty"),
        (lambda: ShardedIndex(client, files, format="bytes"), "unknown format"),
        (lambda: ShardedIndex(client, da.zeros(5)), "2-D"),
        (lambda: ShardedIndex(client, files, "cosine"), "METRIC_L2 or METRIC_INNER_PRODUCT"),
    ):
        with pytest.raises(ValueError, match=cause):
            call()
    with pytest.raises(TypeError, match="Dask array or a list of files"):
        ShardedIndex(client, ROWS)


def test_without_dask_the_import_gives_the_install_command():
    code = "import sys; sys.modules['distributed'] = None; import adaptive_index.distributed"
    assert (
        'pip install "dask[array,distributed]"'
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )

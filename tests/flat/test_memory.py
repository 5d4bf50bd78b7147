"""Running out of memory loses nothing, and fails only what needs the memory."""

import tracemalloc

import numpy as np
import pytest

from adaptive_index import faiss as swap
from adaptive_index.engine.layout.prepared import Layout
from tests import oracle
from tests.flat.support import QUERIES, ROWS, assert_exact, filled, is_pruned, linux_only, run_python, with_rows

# Each allocation of 64 kB or more gets its own mapping, so that the limit counts what is in use.
MALLOC = {"MALLOC_MMAP_THRESHOLD_": "65536", "MALLOC_ARENA_MAX": "1", "OMP_NUM_THREADS": "1"}
PRELUDE = """
        import contextlib, io, resource, sys, zlib
        import faiss, numpy as np
        import adaptive_index as ai
        from adaptive_index import faiss as swap

        @contextlib.contextmanager
        def spare(megabytes):
            with open("/proc/self/statm") as sizes:
                used = int(sizes.read().split()[0]) * resource.getpagesize()
            limits = resource.getrlimit(resource.RLIMIT_AS)
            resource.setrlimit(resource.RLIMIT_AS, (used, limits[1]))
            ballast = []  # takes up what the heap holds free, which would add to the memory to spare
            with contextlib.suppress(MemoryError):
                while True:
                    ballast.append(bytes(60_000))
            resource.setrlimit(resource.RLIMIT_AS, (used + int(megabytes * 2**20), limits[1]))
            try:
                yield
            finally:
                resource.setrlimit(resource.RLIMIT_AS, limits)

        def add(index, count, first):
            rows, ids = ROWS[first : first + count], IDS[first : first + count]
            index.add_with_ids(rows, ids) if "IDMap" in FORM else index.add(rows)
            return index

        def made(count, first=0):
            return add(ai.from_faiss(faiss.index_factory(4, FORM), auto_prepare=False), count, first)
"""


@linux_only
def test_after_a_failed_add_there_is_room_to_search_save_and_add():
    code = """
        FORM, ROWS, IDS = "IDMap2,Flat", np.random.default_rng(0).random((2_000_010, 4), "f"), np.arange(2_000_010) + 5
        index = made(10)
        index.search(ROWS[:1], 1)
        with spare(40):
            try:
                add(index, 2_000_000, 10)
            except MemoryError:
                file = io.BytesIO()
                ai.write_index(index, file)
                file.seek(0)
                print(index.ntotal, ai.read_index(file).ntotal, index.search(ROWS[3:4], 1)[1].item())
                print(add(index, 1000, 10).search(ROWS[20:21], 1)[1].item())
    """
    assert run_python(PRELUDE + code, **MALLOC).split() == ["10", "10", "8", "25"]


@linux_only
def test_every_change_is_whole_or_undone_wherever_the_memory_ends(tmp_path):
    code = """
        N = 100_000
        ROWS, IDS = np.random.default_rng(0).random((2 * N, 4), "f"), np.arange(2 * N) * 3
        BACKWARDS = np.arange(N)[::-1].copy()
        CHANGES = {
            "add": lambda index, other: add(index, N, N),
            "remove": lambda index, other: index.remove_ids(IDS[:9]),
            "update": lambda index, other: index.update_vectors(IDS[:N:7] // (1 if "ID" in FORM else 3), ROWS[N::7]),
            "merge": lambda index, other: index.merge_from(other),
            "permute": lambda index, other: index.permute_entries(BACKWARDS),
            "reset": lambda index, other: index.reset(),
        }

        def state(index):
            file = io.BytesIO()
            ai.write_index(index, file)
            ids = index.search(ROWS[[50, N + 50]], 1)[1].ravel()
            return zlib.crc32(file.getvalue()), ids.tolist(), index.reconstruct_batch(ids[ids >= 0]).tolist()

        def outcomes(change, flags):
            fresh = lambda: [ai.read_index(f"{sys.argv[1]}/{name}", flags) for name in "ab"]
            pair = fresh()
            before = [*map(state, pair)]
            change(*pair)
            after = [*map(state, pair)]
            for failures, megabytes in enumerate(0.25 * 1.5 ** np.arange(20)):
                pair = fresh()
                try:
                    with spare(megabytes):
                        change(*pair)
                except MemoryError:
                    assert [*map(state, pair)] == before, (FORM, name, flags, megabytes)
                else:
                    assert [*map(state, pair)] == after, (FORM, name, flags, megabytes)
                    return failures

        for FORM in ("Flat", "IDMap2,Flat", "Pad5,IDMap,SQfp16", "Pad5,IDMap,Flat"):
            ai.write_index(made(N), f"{sys.argv[1]}/a")
            ai.write_index(made(N, N), f"{sys.argv[1]}/b")
            for name, change in CHANGES.items():
                if name != "permute" or FORM == "Flat":
                    failures = [outcomes(change, flags) for flags in (0, getattr(faiss, "IO_FLAG_MMAP_IFC", 0))]
                    assert None not in failures and (failures == [0, 0] if name == "reset" else failures[1] > 0), name
    """
    run_python(PRELUDE + code, tmp_path, **MALLOC)


@linux_only
@pytest.mark.parametrize("stack", [{}, {"OMP_STACKSIZE": "400M"}], ids=["usual stacks", "large stacks"])
def test_faiss_does_not_end_the_process_for_want_of_room_for_its_threads_or_blas(stack):
    code = """
        faiss.omp_set_num_threads(4)
        rows = np.random.default_rng(0).random((20_000, 32), "f")
        rotation = faiss.LinearTransform(32, 32, False)
        faiss.copy_array_to_vector(np.eye(32, dtype="f").ravel(), rotation.A)
        rotation.is_trained = rotation.is_orthonormal = True
        indexes = [swap.index_factory(32, form) for form in ("SQfp16", "L2norm,Flat")]
        indexes.append(swap.IndexPreTransform(rotation, swap.IndexFlatL2(32)))
        for megabytes in (2, 6, 12, 20, 60, 120, 200, 400, 600):
            for index in indexes:
                index.reset()
                try:
                    with spare(megabytes):
                        index.add(rows)
                except MemoryError:
                    assert index.ntotal == 0
                with contextlib.suppress(MemoryError), spare(megabytes):
                    index.reconstruct_n(0, index.ntotal)
            print(*(index.ntotal for index in indexes))
    """
    counts = run_python(PRELUDE + code, **MALLOC | stack | {"OMP_NUM_THREADS": "4"}).splitlines()
    assert (counts[0], counts[3], counts[-1]) == ("0 0 0", "20000 20000 0", "20000 20000 20000")


def out_of_memory(*_):
    raise MemoryError


def test_a_removal_succeeds_when_the_layout_has_no_memory_to_follow_it(monkeypatch):
    index, nearest = filled(prepared=True), oracle.search(ROWS, QUERIES, 1)[1].ravel()
    monkeypatch.setattr(Layout, "without", out_of_memory)
    assert index.remove_ids(nearest) == len(nearest)
    assert_exact(index, ROWS[[row not in nearest for row in range(len(ROWS))]])


def test_a_failed_permutation_keeps_the_layout(monkeypatch):
    index = filled(prepared=True)
    monkeypatch.setattr(type(index._native), "permute_entries_c", out_of_memory)
    with pytest.raises(MemoryError):
        index.permute_entries(range(len(ROWS)))
    assert is_pruned(index)


SHORT_OF_ROOM = """
        import threading, time
        from functools import partial
        from adaptive_index.engine import Engine
        from adaptive_index.engine.kernels.tuning import TUNING
        from adaptive_index.flat import scans

        # Each search asks for a build, on two threads.
        tuning = TUNING.changed(background_share=0, thread_handover=1)
        scans.Engine = partial(Engine, tuning=tuning)
        faiss.omp_set_num_threads(2)
        rng = np.random.default_rng(0)
        rows = np.einsum("ij,jk", rng.random((8000, 3), "f"), rng.random((3, 64), "f"))  # BLAS stays unused
        index = ai.AdaptiveFlatIndex(64)
        index.add(rows)

        def search():
            assert index.search(rows[:20], 1)[1].ravel().tolist() == list(range(20))
            while any("background" in thread.name for thread in threading.enumerate()):
                time.sleep(0.01)
"""


@linux_only
def test_searches_go_on_with_no_room_to_start_threads_or_prepare():
    code = """
        for megabytes in range(8, 200, 8):
            with spare(megabytes):
                search()
            print(index.is_prepared)
    """
    prepared = run_python(PRELUDE + SHORT_OF_ROOM + code, **MALLOC, OPENBLAS_NUM_THREADS="2").split()
    assert (prepared[0], prepared[-1]) == ("False", "True")


@linux_only
def test_prepare_with_no_room_raises_and_succeeds_later():
    code = """
        index.auto_prepare = False
        for megabytes in range(8, 200, 8):
            try:
                with spare(megabytes):
                    index.prepare()
                break
            except MemoryError:
                print(index.is_prepared)
                search()
        print(index.is_prepared)
    """
    prepared = run_python(PRELUDE + SHORT_OF_ROOM + code, **MALLOC, OPENBLAS_NUM_THREADS="2").split()
    assert (prepared[0], prepared[-1]) == ("False", "True")


@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize("form", ["Flat", "IDMap,Flat"])
@pytest.mark.usefixtures("one_thread")
def test_a_large_top_k_search_takes_little_more_than_its_answer(form, prepared):
    index, _ = with_rows(swap.index_factory(ROWS.shape[1], form), ROWS[:1100])
    index.auto_prepare, queries = False, np.tile(ROWS, (20, 1))
    if prepared:
        index.prepare()
    index.search(queries[:5000], 100)  # scratch is kept, and does not grow with the queries
    tracemalloc.start()
    try:
        answer = index.search(queries, 100)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.3 * sum(part.nbytes for part in answer)


@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize("form", ["Flat", "IDMap,Flat"])
def test_a_large_range_search_takes_at_most_three_times_its_answer(form, prepared):
    index, _ = with_rows(swap.index_factory(ROWS.shape[1], form))
    index.auto_prepare = False
    if prepared:
        index.prepare()
    tracemalloc.start()
    try:
        answer = index.range_search(np.tile(ROWS, (2, 1)), 120)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(answer[1]) > 8_000_000
    assert peak < 3 * sum(part.nbytes for part in answer)


def test_one_query_with_millions_of_hits_takes_at_most_three_times_its_answer():
    index = swap.IndexFlatL2(1)
    index.auto_prepare = False
    index.add(np.arange(8_000_000, dtype=np.float32)[:, None])
    tracemalloc.start()
    try:
        answer = index.range_search(np.zeros((1, 1), np.float32), np.inf)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.array_equal(answer[2], np.arange(8_000_000))
    assert peak < 3 * sum(part.nbytes for part in answer)

"""Format version 2: the layout that follows faiss's bytes."""

import copy
import io
import os
import pickle
import struct
import tracemalloc

import faiss
import numpy as np
import pytest

import adaptive_index as ai
from adaptive_index import faiss as swap
from adaptive_index.builtin.orderings import Covariance
from adaptive_index.engine import is_bulk
from adaptive_index.engine.layout import storing
from adaptive_index.flat import file_format, stored_layout
from tests.flat.support import (
    CAN_MAP,
    MAPPED,
    METRICS,
    QUERIES,
    ROWS,
    D,
    assert_exact,
    assert_same,
    filled,
    forks,
    is_pruned,
    posix_only,
    succeeds_in_a_fork,
    vectors,
    wait_for_background_work,
    with_rows,
)

pytestmark = pytest.mark.usefixtures("through_the_engine")

read_or_mapped = pytest.mark.parametrize("flags", [0, MAPPED], ids=["read", "mapped"])
maps = pytest.mark.skipif(not CAN_MAP or os.name != "posix", reason="maps a file, and writes to it meanwhile")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "index.faiss"


def version_of(content):
    return struct.unpack_from("<I", content, content.index(file_format.MAGIC) + 8)[0]


def places_in(path):
    """Return the start and size of each of the layout's arrays."""
    with path.open("rb") as stream:
        return file_format.Outline(stream, path.name)._directory._places


@read_or_mapped
@pytest.mark.parametrize("metric", ["l2", "ip", "l1"])
@pytest.mark.parametrize("form", ["Flat", "IDMap2,Flat", "IDMap,L2norm,Flat"])
def test_an_index_comes_back_prepared_and_plain_faiss_reads_the_file(path, form, metric, flags):
    index, _ = with_rows(ai.from_faiss(faiss.index_factory(D, form, METRICS[metric]), auto_prepare=False))
    index.prepare()
    ai.write_index(index, path)
    assert version_of(path.read_bytes()) == 2
    loaded = ai.read_index(path, flags)
    assert loaded.is_prepared
    assert is_pruned(loaded)
    assert_same(loaded.search(QUERIES, 5), index.search(QUERIES, 5))
    np.testing.assert_array_equal(faiss.serialize_index(faiss.read_index(str(path))), faiss.serialize_index(index))


@read_or_mapped
@pytest.mark.parametrize("metric", ["l2", "ip", "l1"])
@pytest.mark.parametrize(("d", "rotation"), [(1, "auto"), (17, None), (17, "pca"), (100, None), (100, "pca")])
def test_several_segments_removed_rows_and_rows_outside_the_layout_are_kept(path, d, rotation, metric, flags):
    rows = vectors(4000, d=d)
    rows[[3, 3100], 0] = np.nan, np.inf
    index = filled(rows[:3000], metric, prepared=True, rotation=rotation, auto_prepare=False)
    index.add(rows[3000:3900])
    index.prepare()
    index.add(rows[3900:])
    index.remove_ids([1, 3001])
    rows = np.delete(rows, [1, 3001], axis=0)
    ai.write_index(index, path)
    loaded = ai.read_index(path, flags)
    assert loaded.is_prepared
    assert_exact(loaded, rows, metric, queries=rows[::333])
    assert_exact(loaded, rows, metric, queries=rows[3500:3501])
    again = io.BytesIO()
    ai.write_index(loaded, again)
    assert again.getvalue() == path.read_bytes()
    loaded.remove_ids([0])
    assert loaded.is_prepared
    assert_exact(loaded, rows[1:], metric, queries=rows[::333])


def test_without_the_layout_the_file_is_that_of_an_unprepared_index(path):
    plain = io.BytesIO()
    ai.write_index(filled(), plain)
    ai.write_index(filled(prepared=True), path, layout=False)
    assert path.read_bytes() == plain.getvalue()
    assert version_of(plain.getvalue()) == 1
    for flags in (0, MAPPED):
        assert not ai.read_index(path, flags).is_prepared
        assert ai.read_index(path, flags, prepare=True).is_prepared


def test_pickles_and_copies_hold_no_layout():
    index = filled(prepared=True)
    assert pickle.dumps(index) == pickle.dumps(filled())
    assert not copy.copy(index).is_prepared


def test_a_layout_comes_back_from_the_middle_of_a_stream_and_from_bytes():
    stream = io.BytesIO()
    stream.write(b"preface")
    ai.write_index(filled(prepared=True), stream)
    stream.seek(len(b"preface"))
    for loaded in (ai.read_index(stream), swap.deserialize_index(stream.getvalue().removeprefix(b"preface"))):
        assert is_pruned(loaded)
        assert_exact(loaded, ROWS)


@posix_only
@read_or_mapped
def test_a_layout_in_a_file_whose_name_is_not_utf8(tmp_path, flags):
    name = os.fsencode(tmp_path) + b"/caf\xe9.faiss"
    ai.write_index(filled(prepared=True), name)
    assert is_pruned(ai.read_index(name, flags))


@read_or_mapped
def test_a_layout_of_another_version_is_built_again(path, monkeypatch, flags):
    with monkeypatch.context() as patch:
        patch.setattr(storing, "VERSION", storing.VERSION + 1)
        ai.write_index(filled(prepared=True), path)
    loaded = ai.read_index(path, flags)
    assert not loaded.is_prepared
    assert_exact(loaded, ROWS)
    wait_for_background_work()
    assert is_pruned(loaded)
    assert ai.read_index(path, flags, prepare=True).is_prepared


@read_or_mapped
def test_a_stored_ordering_is_fitted_only_when_a_lone_query_needs_it(path, monkeypatch, flags):
    ai.write_index(filled(prepared=True, ordering="covariance"), path)
    fit, fitted = Covariance.fit, []
    monkeypatch.setattr(Covariance, "fit", lambda *arguments: fitted.append(fit(*arguments)))
    loaded = ai.read_index(path, flags)
    assert loaded.explain(ROWS[:30], 5).path == "pruned"
    assert not fitted
    for _ in range(2):
        assert loaded.explain(QUERIES[:1], 5).path == "pruned"
    assert len(fitted) == 1


def test_with_no_room_for_the_layout_the_index_opens_without_it(path, monkeypatch):
    def no_room(*_):
        raise MemoryError

    ai.write_index(filled(prepared=True), path)
    monkeypatch.setattr(stored_layout, "aligned_zeros", no_room)
    loaded = ai.read_index(path)
    assert not loaded.is_prepared
    assert_exact(loaded, ROWS)


@maps
def test_a_mapped_layout_is_not_copied(path):
    rows = vectors(40_000, d=128)
    ai.write_index(filled(rows, prepared=True, rotation=None), path)
    tracemalloc.start()
    try:
        loaded = ai.read_index(path, MAPPED)
        kept = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert loaded.is_prepared
    assert kept < 0.05 * (path.stat().st_size - rows.nbytes)


@maps
@pytest.mark.parametrize("form", ["Flat", "SQfp16", "IDMap,SQbf16"])
def test_reading_a_few_mapped_rows_does_not_copy_the_rest(path, form):
    index, ids = with_rows(swap.index_factory(D, form))
    ai.write_index(index, path)
    loaded = ai.read_index(path, MAPPED)
    loaded.reconstruct_batch(ids[:1])  # an id map builds its table
    tracemalloc.start()
    try:
        found = loaded.reconstruct_batch(ids[[5, 2]])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(found, index.reconstruct_batch(ids[[5, 2]]))
    assert peak < ROWS.nbytes / 8


@maps
@pytest.mark.parametrize("use", [lambda index: index.add(ROWS[:0]), faiss.serialize_index], ids=["change", "faiss"])
def test_once_its_rows_are_copied_a_mapped_index_does_not_depend_on_the_file(path, use):
    ai.write_index(filled(prepared=True), path)
    loaded = ai.read_index(path, MAPPED)
    use(loaded)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert is_pruned(loaded)
    assert_exact(loaded, ROWS)


@read_or_mapped
def test_a_change_to_either_end_of_any_array_is_refused(path, flags):
    ai.write_index(filled(vectors(1500, d=70), "ip", prepared=True), path)
    good, places = path.read_bytes(), places_in(path)
    assert any(map(is_bulk, places))
    for start, size in places.values():
        for position in (start, start + size - 1) if size else ():
            path.write_bytes(good[:position] + bytes([good[position] ^ 1]) + good[position + 1 :])
            with pytest.raises(ai.IndexFileError, match=f"{path.name} is damaged"):
                ai.read_index(path, flags)


def overwrite(path, content):
    with path.open("r+b") as file:
        file.write(content)


def with_other_rows(rows, part):
    changed = rows.copy()
    changed[part] += 1
    return changed


@read_or_mapped
@pytest.mark.parametrize("form", ["Flat", "IDMap,Pad24,Flat"])
def test_other_rows_written_over_the_start_of_a_file_never_meet_its_layout(path, form, flags):
    rows, ids = vectors(30_000), np.arange(30_000)
    index, _ = with_rows(swap.index_factory(D, form), rows, ids)
    index.prepare()
    ai.write_index(index, path)
    hundredths = [slice(start, start + 300) for start in (1000, 14_000, 28_000)]
    others = [with_other_rows(rows, part) for part in (slice(None), (0, 0), (-1, -1), *hundredths)]
    for other in (*others, rows[::-1], rows[:-1], rows[:100]):
        overwrite(path, faiss.serialize_index(with_rows(faiss.index_factory(D, form), other, ids)[0]))
        with pytest.raises(ai.IndexFileError, match=f"{path.name} is damaged"):
            ai.read_index(path, flags)
    overwrite(path, faiss.serialize_index(with_rows(faiss.index_factory(D, form, METRICS["ip"]), rows, ids)[0]))
    with pytest.raises(ai.IndexFileError, match=f"{path.name} is damaged"):
        ai.read_index(path, flags)
    overwrite(path, faiss.serialize_index(index))
    assert is_pruned(ai.read_index(path, flags))


@maps
def test_a_release_with_other_bulk_arrays_does_not_take_the_file_for_damaged(path, monkeypatch):
    ai.write_index(filled(prepared=True), path)
    monkeypatch.setattr(stored_layout, "is_bulk", lambda name: False)
    assert_exact(ai.read_index(path, MAPPED), ROWS)


@read_or_mapped
def test_a_change_to_a_table_is_refused_even_unverified(path, flags):
    ai.write_index(filled(prepared=True), path)
    good = path.read_bytes()
    for name, (start, size) in places_in(path).items():
        if size and not is_bulk(name):
            path.write_bytes(good[:start] + bytes([good[start] ^ 1]) + good[start + 1 :])
            with pytest.raises(ai.IndexFileError, match="its layout's checksum does not match"):
                ai.read_index(path, flags, verify=False)


@read_or_mapped
def test_a_file_that_is_cut_inside_its_layout_is_refused(path, flags):
    ai.write_index(filled(prepared=True), path)
    good = path.read_bytes()
    for start, size in places_in(path).values():
        path.write_bytes(good[: start + size // 2])
        with pytest.raises(ai.IndexFileError, match=f"{path.name} is damaged"):
            ai.read_index(path, flags)


@maps
def test_a_change_to_the_list_of_arrays_is_refused_or_harmless_when_unverified(path):
    ai.write_index(filled(ROWS[:300], prepared=True), path)
    good, refused = path.read_bytes(), 0
    positions = range(good.index(b'"layout"'), min(places_in(path).values())[0])
    for position in positions:
        path.unlink()  # the last index may still be building a new layout from the mapped rows
        path.write_bytes(good[:position] + bytes([good[position] ^ 1]) + good[position + 1 :])
        try:
            assert_exact(ai.read_index(path, MAPPED, verify=False), ROWS[:300])
        except ai.IndexFileError:
            refused += 1
    wait_for_background_work()
    assert refused > len(positions) - 64  # the others are padding


@read_or_mapped
def test_a_layout_that_does_not_fit_the_rows_is_refused_though_its_checksums_hold(path, flags):
    layout, settings = filled(prepared=True)._store.layout(), filled()._store.settings.stored()
    cases = [(ROWS[:-1], layout)]
    cases += [(ROWS, {key: array for key, array in layout.items() if key != name}) for name in layout]
    cases += [(ROWS, layout | {name: array[:-1]}) for name, array in layout.items() if len(array)]
    for rows, arrays in cases:
        with path.open("wb") as stream:
            file_format.write(filled(rows)._native, settings, stream, arrays)
        with pytest.raises(ai.IndexFileError, match="its layout cannot be used"):
            ai.read_index(path, flags)


@maps
@forks
@pytest.mark.parametrize("metric", ["l2", "ip", "l1"])
@pytest.mark.parametrize("d", [8, 70])
def test_damaged_codes_neither_crash_nor_hang_a_mapped_index(path, tune, metric, d):
    tune(least_budget=1e18)  # the scan goes on to the end
    rows, rng = vectors(3000, d=d), np.random.default_rng(d)
    original = filled(rows, metric, prepared=True)
    good, settings = original._store.layout(), original._store.settings.stored()
    codes = list(filter(is_bulk, good))
    patterns = [rng.bytes(4099), b"\0", b"\xff", *(np.float32(value).tobytes() for value in (np.inf, -np.inf, -1e30))]

    def search_damaged_files():
        for pattern in patterns:
            for spoiled in [codes, *([name] for name in codes)]:
                damaged = {name: np.resize(np.frombuffer(pattern, np.uint8), len(good[name])) for name in spoiled}
                with path.open("wb") as stream:  # with checksums that hold, as if nobody had checked them
                    file_format.write(original._native, settings, stream, good | damaged)
                index = ai.read_index(path, MAPPED)
                assert index.is_prepared
                for queries in (rows[:1], rows[:40]):
                    found = [index.search(queries, k)[1] for k in (1, 200)] + [index.range_search(queries, 5)[2]]
                    assert all(((ids >= -1) & (ids < len(rows))).all() for ids in found)

    assert succeeds_in_a_fork(search_damaged_files)

import errno
import gzip
import io
import os
import signal
import struct
import subprocess
import sys
import tempfile
import threading
import tracemalloc
import zlib
from pathlib import Path
from pkgutil import resolve_name

import faiss
import numpy as np
import pytest

import adaptive_index as ai
from adaptive_index import faiss as swap
from adaptive_index.flat import file_format, swig
from adaptive_index.flat.files import verify_checksum
from tests.flat.support import (
    CAN_MAP,
    IDS,
    MAPPED,
    METRICS,
    QUERIES,
    ROWS,
    D,
    assert_exact,
    filled,
    hands_over,
    is_pruned,
    linux_only,
    posix_only,
    with_rows,
)

TINY = np.arange(6, dtype=np.float32).reshape(3, 2)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "vectörs 1.faiss"


def built(module, description, rows=ROWS, metric="l2"):
    """Return an index and the ids that it should answer with."""
    index = module.index_factory(rows.shape[1], description, METRICS[metric])
    index.train(rows)
    if description == "Flat":
        index.add(rows)
        return index, None
    index.add_with_ids(rows, IDS[: len(rows)])
    return index, IDS[: len(rows)]


@pytest.mark.parametrize("description", ["Flat", "IDMap,Flat", "IDMap2,Flat"])
@pytest.mark.parametrize("metric", ["l2", "ip", "l1"])
@pytest.mark.parametrize("count", [0, 100])
def test_files_go_both_ways_between_faiss_and_us(path, description, metric, count):
    (ours, ids), (theirs, _) = (built(module, description, ROWS[:count], metric) for module in (swap, faiss))
    plain = faiss.serialize_index(theirs).tobytes()
    ai.write_index(ours, path)
    assert path.read_bytes().startswith(plain)
    assert faiss.serialize_index(faiss.read_index(str(path))).tobytes() == plain
    for content in (path.read_bytes(), plain, plain + b"bytes that faiss ignores"):
        path.write_bytes(content)
        loads = [ai.read_index(path), ai.read_index(path, MAPPED), swap.deserialize_index(content)]
        for loaded in loads:
            assert type(loaded) is not type(theirs)
            assert_exact(loaded, ROWS[:count], metric, ids)


def test_settings_are_kept_and_saving_keeps_the_fast_path(path):
    index = filled(prepared=True, ordering="variance", rotation="pca", auto_prepare=False)
    ai.write_index(index, os.fsencode(path))
    assert is_pruned(index)
    for flags in (0, MAPPED):
        loaded = ai.read_index(str(path), flags)
        assert (loaded.ordering, loaded.rotation, loaded.auto_prepare) == ("variance", "pca", False)
        assert is_pruned(loaded)


def with_trailer(body, settings, version=1):
    """Follow the layout in docs/files.md."""
    start = body + struct.pack("<8sII", b"AdaptIdx", version, len(settings)) + settings
    return start + struct.pack("<I8s", zlib.crc32(start), b"AdaptIdx")


def test_a_missing_plugin_gives_the_default_ordering_and_a_warning(path):
    settings = b'{"ordering": "gone", "rotation": null, "auto_prepare": true, "added later": 1}'
    path.write_bytes(with_trailer(faiss.serialize_index(filled()).tobytes(), settings))
    with pytest.warns(UserWarning, match="'gone'"):
        index = ai.read_index(path)
    assert (index.ordering, index.rotation) == ("adaptive", None)
    assert_exact(index, ROWS)


def test_a_later_format_asks_for_a_newer_release(path):
    path.write_bytes(with_trailer(faiss.serialize_index(filled()).tobytes(), b"{}", version=3))
    with pytest.raises(RuntimeError, match=r"version 3.*newer adaptive-index"):
        ai.read_index(path)


@pytest.mark.parametrize("description", ["Flat", "IDMap2,Flat", "IDMap,L2norm,Pad3,RR3,Flat", "IDMap,SQfp16"])
@pytest.mark.parametrize("metric", ["l2", "l1"])
def test_every_changed_bit_is_refused(path, description, metric):
    ai.write_index(built(swap, description, TINY, metric)[0], path)
    good = np.fromfile(path, np.uint8)
    for bit in range(8 * len(good)):
        changed = good.copy()
        changed[bit // 8] ^= 1 << bit % 8
        with pytest.raises(RuntimeError, match="the serialized index"):
            swap.deserialize_index(changed)
    good[-100] ^= 1
    for content in (good.tobytes(), path.read_bytes() + b"\0"):
        path.write_bytes(content)
        for flags in (0, MAPPED):
            with pytest.raises(RuntimeError, match=path.name):
                ai.read_index(path, flags)


def test_verifying_a_file_finds_damage_anywhere_in_it(path):
    ai.write_index(filled(prepared=True), path)
    verify_checksum(path)
    good = path.read_bytes()
    for position in np.linspace(0, len(good) - 1, 50, dtype=int):
        for bad in (good[:position] + bytes([good[position] ^ 1]) + good[position + 1 :], good[:position]):
            path.write_bytes(bad)
            with pytest.raises(ai.IndexFileError, match=f"{path.name} is damaged"):
                verify_checksum(path)
    with pytest.raises(ai.IndexFileError, match="cannot read"):
        verify_checksum(path.with_name("missing"))


@pytest.mark.parametrize("description", ["Flat", "IDMap,Flat", "HNSW8"])
def test_verifying_passes_a_whole_file_of_plain_faiss(path, description):
    index, _ = with_rows(faiss.index_factory(D, description), QUERIES)
    path.write_bytes(faiss.serialize_index(index))
    assert verify_checksum(path) is None


def test_verifying_a_file_does_not_load_it(path, monkeypatch):
    ai.write_index(filled(np.ones((20_000, 200), np.float32)), path)
    monkeypatch.delattr(swig.real, "read_index")  # whose memory is not traced
    tracemalloc.start()
    try:
        verify_checksum(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 4


@pytest.mark.parametrize("description", ["Flat", "IDMap2,Flat", "IDMap,L2norm,Pad3,RR3,Flat", "IDMap,SQfp16"])
@pytest.mark.parametrize("flags", [0, MAPPED])
def test_every_cut_is_refused_by_name(path, description, flags):
    index, _ = built(swap, description, TINY)
    ai.write_index(index, path)
    good, whole_faiss_file = path.read_bytes(), len(faiss.serialize_index(index))
    for length in set(range(len(good))) - {whole_faiss_file}:
        path.write_bytes(good[:length])
        with pytest.raises(RuntimeError, match=f"{path.name} is damaged"):
            ai.read_index(path, flags)


@pytest.mark.parametrize(
    ("d", "count", "floats"), [(2, 2**34, 2**35), (2, 3, 2**35), (2, 2**34, 6), (-2, -3, 6), (2**30, 3, 6), (0, 9, 0)]
)
def test_a_lying_header_never_reaches_faiss(path, monkeypatch, d, count, floats):
    content = bytearray(faiss.serialize_index(filled(TINY)))
    struct.pack_into("<iq", content, 4, d, count)
    struct.pack_into("<Q", content, 37, floats)
    path.write_bytes(content)
    monkeypatch.delattr(swig.real, "read_index")  # which would allocate what the header claims
    for flags in (0, MAPPED):
        with pytest.raises(RuntimeError, match=f"{path.name} is damaged"):
            ai.read_index(path, flags)


def test_other_failures_name_the_file_and_are_caught_as_faisss(path):
    with pytest.raises(RuntimeError, match=path.name) as caught:
        ai.read_index(path)
    assert caught.value.errno == errno.ENOENT
    with pytest.raises(RuntimeError, match=path.name):
        ai.write_index(filled(), path / "below")
    path.write_text("not an index at all")
    with pytest.raises(RuntimeError, match=path.name):
        ai.read_index(path)


@pytest.mark.skipif(not CAN_MAP, reason="this faiss cannot map rows")
@posix_only
def test_a_mapped_index_reads_from_the_file(path):
    ai.write_index(built(swap, "IDMap2,Flat")[0], path)
    index = ai.read_index(path, MAPPED | faiss.IO_FLAG_READ_ONLY, prepare=True)
    assert_exact(index, ROWS, ids=IDS)
    assert is_pruned(index)
    with path.open("r+b") as file:
        file.seek(37 + 45)
        file.write(np.float32(42).tobytes())
    assert index.reconstruct(IDS[0])[0] == 42


def is_mapped(index):
    return swig.is_mapped(index._store.flat.codes)


@pytest.mark.parametrize("description", ["Flat", "IDMap,Flat"])
@pytest.mark.parametrize("writer", [faiss, swap], ids=["faiss's", "ours"])
def test_a_file_may_be_written_again_in_place_after_io_flag_mmap(path, description, writer):
    saved, ids = built(writer, description)
    writer.write_index(saved, str(path))
    index = ai.read_index(path, faiss.IO_FLAG_MMAP | faiss.IO_FLAG_READ_ONLY)
    assert not is_mapped(index)  # or saving would end the process
    with path.open("wb") as file:
        ai.write_index(index, file)
    for each in (index, ai.read_index(path)):
        assert_exact(each, ROWS, ids=ids)


@pytest.mark.skipif(not CAN_MAP, reason="this faiss cannot map rows")
def test_io_flag_mmap_ifc_maps_a_plain_faiss_file_too(path):
    path.write_bytes(faiss.serialize_index(filled()))
    index = ai.read_index(path, faiss.IO_FLAG_MMAP_IFC)
    assert is_mapped(index)
    assert_exact(index, ROWS)


@pytest.mark.skipif(not CAN_MAP, reason="this faiss has no flag for it")
@pytest.mark.parametrize("count", [4, len(ROWS)])
def test_a_file_is_read_where_faiss_cannot_map(path, monkeypatch, count):
    def read_as_on_macos(source, flags=0):
        if flags & faiss.IO_FLAG_MMAP_IFC:
            raise RuntimeError("Not implemented")
        return faiss.read_index(source, flags)

    saved = filled(ROWS[:count], prepared=True)
    ai.write_index(saved, path)
    monkeypatch.setattr(swig.real, "read_index", read_as_on_macos)
    index = ai.read_index(path, MAPPED)
    assert (is_mapped(index), index.is_prepared) == (False, saved.is_prepared)
    assert_exact(index, ROWS[:count])


CHANGES = {
    "add": (lambda index: index.add(QUERIES), np.vstack([ROWS, QUERIES])),
    "remove": (lambda index: index.remove_ids([0]), ROWS[1:]),
    "reset": (lambda index: index.reset(), ROWS[:0]),
    "permute": (lambda index: index.permute_entries(np.arange(len(ROWS))[::-1]), ROWS[::-1]),
    "merge away": (lambda index: filled().merge_from(index), ROWS[:0]),
    "from C++": (lambda index: faiss.IndexPreTransform(index).add(QUERIES), np.vstack([ROWS, QUERIES])),
    "our clone": (lambda index: swap.clone_index(index).add(QUERIES), ROWS),
    "faiss's clone": (lambda index: faiss.clone_index(index).add(QUERIES), ROWS),
}


@hands_over
@pytest.mark.parametrize(("change", "rows"), CHANGES.values(), ids=CHANGES)
def test_a_change_to_a_mapped_index_copies_it_first(path, change, rows):
    ai.write_index(filled(), path)
    saved, index = path.read_bytes(), ai.read_index(path, MAPPED, prepare=True)
    change(index)
    assert_exact(index, rows)
    assert path.read_bytes() == saved


@pytest.mark.parametrize("write", [ai.write_index, faiss.write_index])
@posix_only
def test_a_mapped_index_can_be_saved_over_its_own_file(path, write):
    ai.write_index(filled(), path)
    index = ai.read_index(path, MAPPED, prepare=True)
    write(index, str(path))
    assert is_pruned(index)
    assert_exact(index, ROWS)
    assert_exact(ai.read_index(path), ROWS)


@posix_only
@pytest.mark.parametrize("count", [4, len(ROWS)])  # the small one fails only when the buffer is flushed
def test_a_full_disk_raises_and_leaves_the_old_file_whole(path, count):
    import resource

    ai.write_index(filled(TINY), path)
    index, saved, limits = filled(ROWS[:count]), path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(RuntimeError, match=path.name) as caught:  # noqa: PT012
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
        try:
            ai.write_index(index, path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert path.read_bytes() == saved
    assert os.listdir(path.parent) == [path.name]


@posix_only
def test_a_kill_while_saving_leaves_the_old_file_whole_and_the_next_save_tidies_up(path):
    ai.write_index(filled(), path)
    killed_part_way = """
import resource, signal, sys, adaptive_index as ai
index = ai.read_index(sys.argv[1])
index.remove_ids([0])
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
ai.write_index(index, sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", killed_part_way, path]).returncode == -signal.SIGXFSZ
    assert_exact(ai.read_index(path), ROWS)
    assert len(os.listdir(path.parent)) == 2
    ai.write_index(filled(), path)
    assert os.listdir(path.parent) == [path.name]


@posix_only
@pytest.mark.parametrize("step", ["fcntl.flock", "os.fsync", "os.replace"])
def test_a_save_succeeds_whenever_another_one_comes_between(path, monkeypatch, step):
    def another_save_first(*arguments):
        monkeypatch.undo()
        ai.write_index(filled(QUERIES), path)
        return resolve_name(step)(*arguments)

    monkeypatch.setattr(step, another_save_first)
    ai.write_index(filled(), path)
    assert_exact(ai.read_index(path), ROWS)
    assert os.listdir(path.parent) == [path.name]


@posix_only
def test_saving_keeps_the_files_owner_and_group(path):
    if os.geteuid() != 0:
        pytest.skip("only root can give a file away")
    path.touch()
    os.chown(path, 1234, 1235)
    ai.write_index(filled(), path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 1235)


@linux_only
def test_saving_keeps_the_attributes_in_which_an_access_list_is_held(path):
    path.touch()
    try:
        os.setxattr(path, "user.origin", b"test")
    except OSError:
        pytest.skip("this file system has no attributes")
    ai.write_index(filled(), path)
    assert os.getxattr(path, "user.origin") == b"test"


@posix_only
def test_saving_keeps_a_link_a_link_and_the_files_permissions(path):
    link = path.with_name("link")
    path.touch(0o640)
    link.symlink_to(path)
    ai.write_index(filled(), link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640
    assert_exact(ai.read_index(path), ROWS)


@posix_only
def test_a_pipe_stays_a_pipe(path):
    os.mkfifo(path)
    writer = threading.Thread(target=ai.write_index, args=(filled(), path))
    writer.start()
    assert_exact(ai.read_index(path), ROWS)
    writer.join()
    assert path.is_fifo()


def test_a_file_with_no_name_is_written_through_its_descriptor(tmp_path):
    with tempfile.TemporaryFile(dir=tmp_path) as file:
        ai.write_index(filled(), f"/dev/fd/{file.fileno()}")
        file.seek(0)
        assert_exact(swap.deserialize_index(bytearray(file.read())), ROWS)
    assert not list(tmp_path.iterdir())


@posix_only
@pytest.mark.parametrize("description", ["IDMap2,Flat", "HNSW8"])
@pytest.mark.parametrize("flags", [0, MAPPED])
def test_a_file_name_that_is_not_utf8(tmp_path, description, flags):
    name, (index, ids) = (
        os.fsencode(tmp_path) + b"/caf\xe9.faiss",
        with_rows(swap.index_factory(D, description), QUERIES),
    )
    ai.write_index(index, name)
    for spelling in (name, os.fsdecode(name), Path(os.fsdecode(name))):
        np.testing.assert_array_equal(ai.read_index(spelling, flags).search(QUERIES, 1)[1].ravel(), ids)


@posix_only
def test_the_file_that_is_mapped_is_the_one_that_was_checked(path, monkeypatch):
    ai.write_index(filled(), path)
    outline = file_format.Outline

    def replaced_meanwhile(*arguments):
        ai.write_index(filled(QUERIES), path)
        return outline(*arguments)

    monkeypatch.setattr(file_format, "Outline", replaced_meanwhile)
    assert_exact(ai.read_index(path, MAPPED), ROWS)


class Trickle(io.RawIOBase):
    """Like a socket, it cannot seek and moves only a few bytes at a time."""

    def __init__(self, path, mode):
        self.file = io.FileIO(path, mode)

    def readinto(self, buffer):
        return self.file.readinto(memoryview(buffer)[:1000])

    def write(self, data):
        return self.file.write(data[:1000])

    def close(self):
        self.file.close()


@pytest.mark.parametrize("opener", [open, io.FileIO, gzip.open, Trickle])
@pytest.mark.parametrize("description", ["Flat", "IDMap,L2norm,Flat", "HNSW8"])
def test_a_file_object_is_written_and_read_from_its_position_as_a_file_is(path, opener, description):
    index, _ = with_rows(swap.index_factory(D, description), ROWS[:100])
    ai.write_index(index, path)
    content = path.read_bytes()
    with opener(path, "wb") as file:
        file.write(b"preface")
        ai.write_index(index, file)
    with opener(path, "rb") as file:
        assert file.read() == b"preface" + content
    with opener(path, "rb") as file:
        file.read(len(b"preface"))
        loaded = ai.read_index(file, MAPPED, prepare=True)
    assert type(loaded) is type(swap.deserialize_index(content))
    np.testing.assert_array_equal(faiss.serialize_index(loaded), faiss.serialize_index(index))


def test_a_file_object_keeps_the_settings_and_gets_the_checks_of_a_file(path):
    stream = io.BytesIO()
    ai.write_index(filled(ordering="variance"), stream)
    good = stream.getvalue()
    assert ai.read_index(io.BytesIO(good)).ordering == "variance"
    for bad in (b"", good[:-1], good[:100], good + b"\0", good[:100] + bytes([good[100] ^ 1]) + good[101:]):
        with pytest.raises(ai.IndexFileError, match="the BytesIO is damaged"):
            ai.read_index(io.BytesIO(bad))
    path.write_bytes(gzip.compress(good)[:-50])
    with gzip.open(path) as file, pytest.raises(ai.IndexFileError, match=path.name):
        ai.read_index(file)


def test_what_is_not_a_usable_binary_file_is_refused(path):
    for wrong in (io.StringIO(), None, 3):
        with pytest.raises(ai.InputError, match="binary mode"):
            ai.write_index(filled(), wrong)
        with pytest.raises(ai.InputError, match="binary mode"):
            ai.read_index(wrong)
    path.touch()
    with path.open("rb") as file, pytest.raises(ai.IndexFileError, match=f"cannot write .*{path.name}.*Unsupported"):
        ai.write_index(filled(), file)


def test_faiss_streams_may_hold_several_indexes():
    stream = io.BytesIO()
    for rows in (ROWS, QUERIES):
        swap.write_index(filled(rows), faiss.PyCallbackIOWriter(stream.write))
    stream.seek(0)
    for rows in (ROWS, QUERIES):
        index = swap.read_index(faiss.PyCallbackIOReader(stream.read))
        assert isinstance(index, ai.AdaptiveFlatIndex)
        assert_exact(index, rows)


@pytest.mark.parametrize("description", ["HNSW8", "SQ8", "IDMap,SQ4", "L2norm,HNSW8"])
def test_other_index_types_pass_through(path, description):
    index = faiss.index_factory(D, description)
    swap.write_index(index, path)
    assert path.read_bytes() == faiss.serialize_index(index).tobytes()
    assert type(swap.read_index(path)) is type(swap.deserialize_index(faiss.serialize_index(index))) is type(index)

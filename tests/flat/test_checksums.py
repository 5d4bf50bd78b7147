"""Damage to a file is found when it is opened, or else before it can get a fresh checksum."""

import copy
import io
import pickle
import zlib

import faiss
import numpy as np
import pytest

import adaptive_index as ai
from adaptive_index import faiss as swap
from adaptive_index.flat import checksums, file_format
from tests.flat.support import IDS, MAPPED, QUERIES, ROWS, D, assert_exact, filled, is_pruned, vectors, with_rows

read_or_mapped = pytest.mark.parametrize("flags", [0, MAPPED], ids=["read", "mapped"])
FORM = "IDMap,Pad24,Flat"


@pytest.fixture
def path(tmp_path):
    index, _ = with_rows(swap.index_factory(D, FORM))
    index.prepare()
    ai.write_index(index, tmp_path / "index")
    return tmp_path / "index"


def damage(path, part):
    content = bytearray(path.read_bytes())
    content[content.index(part.tobytes())] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("seed", range(5))
def test_the_checksum_of_parts_is_that_of_the_whole(seed, monkeypatch):
    monkeypatch.setattr(checksums, "_PIECE", 1000)
    rng = np.random.default_rng(seed)
    whole = rng.integers(0, 256, 100_000, np.uint8)
    parts = np.split(whole, [0, 0, 1, *np.sort(rng.integers(1, len(whole), 9))])
    parts[::3] = [checksums.Summed.of(part.tobytes()) for part in parts[::3]]
    assert checksums.checksum_of(parts) == zlib.crc32(whole.tobytes())


@read_or_mapped
def test_one_changed_row_of_a_large_file_is_refused(path, flags):
    rows = vectors(20_000, d=64)
    ai.write_index(filled(rows, prepared=True), path)
    damage(path, rows[100])
    with pytest.raises(ai.IndexFileError, match="its checksum does not match"):
        ai.read_index(path, flags)


def with_another_index(index):
    index.index = with_rows(swap.index_factory(D, "Pad24,Flat"))[0]


USES = {
    "save": lambda index, target: ai.write_index(index, target),
    "save the inner index": lambda index, target: ai.write_index(index.index.index, io.BytesIO()),
    "save to faiss's writer": lambda index, target: ai.write_index(index, faiss.VectorIOWriter()),
    "pickle": lambda index, target: pickle.dumps(index),
    "copy": lambda index, target: copy.deepcopy(index),
    "clone": lambda index, target: swap.clone_index(index),
    "adopt": lambda index, target: ai.from_faiss(index),
    "merge away": lambda index, target: swap.index_factory(D, FORM).merge_from(index),
    "add": lambda index, target: index.add_with_ids(QUERIES, IDS[:4]),
    "update": lambda index, target: index.update_vectors(IDS[:4], QUERIES),
    "remove": lambda index, target: index.remove_ids(IDS[:4]),
    "reset": lambda index, target: index.reset(),
    "another inner index": lambda index, target: with_another_index(index),
    "hand over": lambda index, target: index.this,
}


@read_or_mapped
@pytest.mark.parametrize("part", [ROWS[100], IDS[100:103]], ids=["row", "id"])
def test_unverified_damage_is_found_before_any_save_copy_or_change(path, flags, part):
    damage(path, part)
    index, target = ai.read_index(path, flags, verify=False), path.with_name("target")
    assert is_pruned(index)
    for use in USES.values():
        with pytest.raises(ai.IndexFileError, match=f"{path.name} is damaged"):
            use(index, target)
    for use in (faiss.serialize_index, faiss.clone_index):
        with pytest.raises(TypeError):  # SWIG puts this in place of any error
            use(index)
    assert (index.ntotal, list(path.parent.iterdir())) == (len(ROWS), [path])


@read_or_mapped
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_whole_file_is_checked_once_and_only_when_needed(path, flags, use, monkeypatch):
    checks = []
    monkeypatch.setattr(file_format, "checksum_of", lambda parts: checks.append(1) or checksums.checksum_of(parts))
    index = ai.read_index(path, flags, prepare=True, verify=False)
    assert_exact(index, ROWS, ids=IDS)
    assert not checks
    ai.write_index(filled(QUERIES), path)  # what counts is the file that was opened
    use(index, path)
    ai.write_index(index, path)
    assert len(checks) == 1


def test_an_unverified_index_that_was_read_does_not_depend_on_its_file(path):
    index = ai.read_index(path, verify=False)
    with path.open("wb") as file:
        ai.write_index(index, file)
    assert_exact(ai.read_index(path), ROWS, ids=IDS)


def test_a_file_is_checked_where_it_cannot_be_mapped_again(path, monkeypatch):
    monkeypatch.setattr("adaptive_index.flat.stored_layout.mapped_bytes", lambda *_: None)
    assert_exact(ai.read_index(path, MAPPED), ROWS, ids=IDS)
    damage(path, ROWS[100])
    with pytest.raises(ai.IndexFileError, match="its checksum does not match"):
        ai.read_index(path, MAPPED)

import struct
import sys

import faiss
import h5py
import numpy as np
import pytest
from faiss.contrib import vecs_io

import adaptive_index as ai
from adaptive_index.harness.vector_files import open_vectors

ROWS = np.random.default_rng(0).integers(0, 100, (40, 6)).astype(np.float32)


def write_bin(dtype):
    return lambda path, rows: path.write_bytes(struct.pack("<II", *rows.shape) + rows.astype(dtype).tobytes())


def write_bvecs(path, rows):
    path.write_bytes(b"".join(struct.pack("<i", len(row)) + row.astype("u1").tobytes() for row in rows))


def write_hdf5(path, rows, distance="euclidean"):
    with h5py.File(path, "w") as file:
        file["train"], file["test"], file.attrs["distance"] = rows, rows[:3], distance


def write_faiss(path, rows, metric=faiss.METRIC_L2):
    index = faiss.IndexFlat(rows.shape[1], metric)
    index.add(rows)
    faiss.write_index(index, str(path))


def write_id_map(path, rows):
    index = faiss.IndexIDMap2(faiss.IndexFlatL2(rows.shape[1]))
    index.add_with_ids(rows, 1000 - np.arange(len(rows)))
    faiss.write_index(index, str(path))


def write_ours(path, rows):
    index = ai.AdaptiveFlatIndex(rows.shape[1])
    index.add(rows)
    ai.write_index(index, path)


WRITERS = {
    "plain.npy": np.save,
    "big-endian.npy": lambda path, rows: np.save(path, rows.astype(">f8")),
    "half by columns.npy": lambda path, rows: np.save(path, np.asfortranarray(rows, np.float16)),
    "named.npz": lambda path, rows: np.savez(path, queries=rows[:3], base=rows),
    "compressed.npz": lambda path, rows: np.savez_compressed(path, base=rows.astype(">i2"), labels=np.arange(3)),
    "lone by columns.npz": lambda path, rows: np.savez(path, np.asfortranarray(rows)),
    "a.fvecs": vecs_io.fvecs_write,
    "UPPER.FVECS": vecs_io.fvecs_write,
    "a.ivecs": vecs_io.ivecs_write,
    "a.bvecs": write_bvecs,
    "a.fbin": write_bin("<f4"),
    "a.u8bin": write_bin("u1"),
    "a.i8bin": write_bin("i1"),
    "a.hdf5": write_hdf5,
    "index.faiss": write_faiss,
    "id-map.bin": write_id_map,
    "ours": write_ours,
}


def read(path):
    with open_vectors(path) as file:
        return file.base[:]


@pytest.mark.parametrize("name", WRITERS)
def test_every_kind_gives_its_rows_whole_or_in_slices(tmp_path, name):
    WRITERS[name](tmp_path / name, ROWS)
    with open_vectors(tmp_path / name) as file:
        assert file.base.shape == ROWS.shape
        for span in (slice(30, 99), slice(None), slice(7, 19), slice(5, 5)):
            rows = file.base[span]
            np.testing.assert_array_equal(rows, ROWS[span])
            assert rows.flags.c_contiguous
            assert rows.dtype in (np.dtype("=f4"), np.dtype("=f8"))


@pytest.mark.parametrize("share", [0, 0.004, 0.02, 0.51, 0.93])
@pytest.mark.parametrize("name", WRITERS)
def test_a_cut_or_empty_file_gets_one_line_with_its_name(tmp_path, name, share):
    path = tmp_path / name
    WRITERS[name](path, ROWS)
    whole = path.read_bytes()
    path.write_bytes(whole[: int(share * len(whole)) | bool(share)])  # an odd length is never a whole number of rows
    with pytest.raises(ValueError, match=name) as caught:
        read(path)
    assert "\n" not in str(caught.value)
    assert ("the file is empty" in str(caught.value)) == (share == 0)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.csv", lambda path: path.write_text("1,2\n"), "unknown kind of file; expected .npy"),
        ("a.npy", lambda path: path.write_text("1,2\n3,4\n5,6\n"), "magic string"),
        ("a.npy", lambda path: path.write_bytes(b"\x93NUMPY\1\0\3\0{(\n"), "header is damaged"),
        ("a.npy", lambda path: np.save(path, np.ones(5)), r"shape \(5,\)"),
        ("a.npy", lambda path: np.save(path, np.ones((5, 0))), r"shape \(5, 0\)"),
        ("a.npy", lambda path: np.save(path, np.ones((2, 2), complex)), "found complex128"),
        ("a.npy", lambda path: np.save(path, np.array([[{}]])), "Python objects"),
        ("a.npz", lambda path: np.savez(path, x=ROWS, y=ROWS), r"named 'base', found \['x', 'y'\]"),
        ("a.fvecs", lambda path: path.write_bytes(struct.pack("<ifif", 1, 0, 2, 0)), "row 1 claims 2 dimensions"),
        ("a.fvecs", lambda path: path.write_bytes(struct.pack("<ii", -1, 0)), "rows of -1 dimensions"),
        ("a.u8bin", lambda path: write_bin("<f4")(path, ROWS), "too long"),
        ("a.fbin", lambda path: path.write_bytes(b"\xff" * 16), "cut short"),
        ("a.h5", lambda path: h5py.File(path, "w").close(), "named 'train'"),
        ("a.faiss", lambda path: faiss.write_index(faiss.IndexHNSWFlat(4, 8), str(path)), "a faiss flat index"),
        ("a.faiss", lambda path: faiss.write_index(faiss.index_factory(4, "IDMap,HNSW8"), str(path)), "not flat"),
    ],
)
def test_a_wrong_file_gets_its_cause(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(ValueError, match=cause):
        read(tmp_path / name)


@pytest.mark.parametrize("rows", [np.array([[2**24 + 1]], np.int32), np.array([[1.7e9 + 1]]), np.array([[-5]], "i1")])
def test_no_value_is_rounded(tmp_path, rows):
    np.save(tmp_path / "a.npy", rows)
    assert read(tmp_path / "a.npy").item() == rows.item()


def test_queries_metric_and_ids_come_along(tmp_path):
    write_hdf5(tmp_path / "a.h5", ROWS, np.bytes_(b"angular"))
    write_faiss(tmp_path / "ip", ROWS, faiss.METRIC_INNER_PRODUCT)
    write_id_map(tmp_path / "map", ROWS)
    with open_vectors(tmp_path / "a.h5") as file:
        assert file.metric == "angular"
        np.testing.assert_array_equal(file.queries[:], ROWS[:3])
    with open_vectors(tmp_path / "ip") as file:
        assert (file.metric, file.queries, file.ids) == ("ip", None, None)
    with open_vectors(tmp_path / "map") as file:
        assert file.ids[:2].tolist() == [1000, 999]


def test_a_missing_extra_gives_its_install_command(tmp_path, monkeypatch):
    write_hdf5(tmp_path / "a.h5", ROWS)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match=r'pip install ".\[hdf5\]"'):
        read(tmp_path / "a.h5")

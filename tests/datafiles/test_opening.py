import gzip
import json
import struct
import sys

import faiss
import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
from faiss.contrib import vecs_io

import adaptive_index as ai
from adaptive_index.datafiles import FileOptions, open_vectors
from adaptive_index.datafiles.opening import divided
from adaptive_index.engine import BFLOAT16, widened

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


def write_parquet(kind, built_as=None):
    def write(path, rows):
        table = pa.table(
            {"text": ["a"] * len(rows), "vector": pa.array(rows.tolist(), built_as).cast(kind or built_as)}
        )
        try:
            pq.write_table(table, path, row_group_size=9)
        except pa.ArrowNotImplementedError:
            pytest.skip("this pyarrow cannot write such lists")

    return write


def write_arrow_tensor(path, rows):
    pq.write_table(pa.table({"vector": pa.FixedShapeTensorArray.from_numpy_ndarray(rows)}), path)


def write_safetensors(dtype):
    return lambda path, rows: safetensors.numpy.save_file({"emb": rows.astype(dtype), "ids": np.arange(3)}, path)


def write_nested_hdf5(path, rows):
    with h5py.File(path, "w") as file:
        file.create_dataset("model/vectors", data=rows, chunks=(7, 4), compression="gzip")
        file["model/names"], file["count"] = ["a", "b"], 3


def write_word2vec(path, rows):
    lines = [f"word{i} " + "".join(f"{value:f} " for value in row) for i, row in enumerate(rows)]
    path.write_text("\n".join([f"{len(rows)} {rows.shape[1]}", *lines, ""]))


def write_binary_word2vec(line_end):
    def write(path, rows):
        records = (f"wört{i} ".encode() + row.astype("<f4").tobytes() + line_end for i, row in enumerate(rows))
        path.write_bytes(f"{len(rows)} {rows.shape[1]}\n".encode() + b"".join(records))

    return write


def write_json_lines(record):
    return lambda path, rows: path.write_text("".join(json.dumps(record(row)) + "\n" for row in rows.tolist()))


def zipped(write):
    def write_zipped(path, rows):
        write(path, rows)
        path.write_bytes(gzip.compress(path.read_bytes(), mtime=0))

    return write_zipped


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
    "base.fbin.crop_nb_40": write_bin("<f4"),
    "base.1B.u8bin.crop_nb_40": write_bin("u1"),
    "diskann.bin": write_bin("<f4"),
    "with texts.npz": lambda path, rows: np.savez(path, texts=np.array(["a", None]), emb=rows, ids=np.arange(40)),
    "a.hdf5": write_hdf5,
    "nested.h5": write_nested_hdf5,
    "pandas.parquet": lambda path, rows: pd.DataFrame({"id": range(40), "emb": list(rows)}).to_parquet(path),
    "fixed.parquet": write_parquet(pa.list_(pa.float16(), 6)),
    "large.parquet": write_parquet(pa.large_list(pa.int64())),
    "tensor.parquet": write_arrow_tensor,
    "half.safetensors": write_safetensors(np.float16),
    "brain.safetensors": write_safetensors(ml_dtypes.bfloat16),
    "wide.safetensors": write_safetensors(np.float64),
    "view.parquet": write_parquet(None, pa.list_view(pa.float32())),
    "large view.parquet": write_parquet(None, pa.large_list_view(pa.float32())),
    "a.vec": write_word2vec,
    "word2vec as text.bin": write_word2vec,
    "word2vec.bin": write_binary_word2vec(b"\n"),
    "gensim.bin": write_binary_word2vec(b""),
    "objects.jsonl": write_json_lines(lambda row: {"n": 3, "tags": ["a"], "embedding": row}),
    "lists.ndjson": write_json_lines(list),
    "records.json": lambda path, rows: path.write_text(json.dumps([{"v": row} for row in rows.tolist()], indent=1)),
    "lists.json": lambda path, rows: path.write_text(json.dumps(rows.tolist())),
    "lines.json": write_json_lines(list),
    "columns.parquet": lambda path, rows: pd.DataFrame(rows).add_prefix("emb_").to_parquet(path),
    "a.vec.gz": zipped(write_word2vec),
    "word2vec.bin.gz": zipped(write_binary_word2vec(b"\n")),
    "glove.txt.gz": zipped(lambda path, rows: path.write_text("".join(f"a {' '.join(map(str, x))}\n" for x in rows))),
    "a.CSV.GZ": zipped(lambda path, rows: path.write_text(pd.DataFrame(rows).to_csv())),
    "a.jsonl.gz": zipped(write_json_lines(list)),
    "index.faiss": write_faiss,
    "id-map.bin": write_id_map,
    "ours": write_ours,
}


NARROW_TYPES = {
    **dict.fromkeys(["half by columns.npy", "fixed.parquet", "half.safetensors"], np.float16),
    **dict.fromkeys(["a.bvecs", "a.u8bin", "base.1B.u8bin.crop_nb_40"], np.uint8),
    "a.i8bin": np.int8,
    "brain.safetensors": BFLOAT16,
}


def read(path, **options):
    with open_vectors([path], FileOptions(**options)) as file:
        return file.base.floats()


def queries(path, **options):
    with open_vectors([path], FileOptions(**options), for_queries=True) as file:
        return file.base[:]


@pytest.mark.parametrize("name", WRITERS)
def test_every_kind_gives_its_rows_whole_or_in_slices(tmp_path, name):
    WRITERS[name](tmp_path / name, ROWS)
    with open_vectors([tmp_path / name]) as file:
        assert file.base.shape == ROWS.shape
        for span in (slice(30, 99), slice(None), slice(7, 19), slice(5, 5)):
            rows = file.base[span]
            np.testing.assert_array_equal(widened(rows), ROWS[span])
            assert rows.flags.c_contiguous
            assert rows.dtype == NARROW_TYPES.get(name, widened(rows).dtype)
            assert rows.dtype.isnative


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


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.filterwarnings("ignore:Reading `.npy`")
def test_damage_anywhere_gives_rows_or_one_line_with_the_name(tmp_path, name):
    path, rng = tmp_path / name, np.random.default_rng(0)
    WRITERS[name](path, ROWS)
    whole, messages = path.read_bytes(), []
    for place in {
        *rng.integers(40, size=8),
        *rng.integers(len(whole), size=12),
        *(len(whole) - rng.integers(1, 99, 8)),
    }:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0xA5]) + whole[place + 1 :])
        try:
            read(path)
        except ValueError as error:
            messages.append(str(error))
    assert messages
    assert all(name in message and "\n" not in message for message in messages)


def write_twice(path):
    with path.open("wb") as file:
        np.save(file, ROWS)
        np.save(file, ROWS)


def write_unfinished_hdf5(chunks, rows):
    def write(path):
        with h5py.File(path, "w") as file:
            file.create_dataset("train", ROWS.shape, "f4", chunks=chunks)[:rows] = ROWS[:rows]

    return write


def write_trained(description):
    def write(path):
        index = faiss.index_factory(6, description)
        index.train(ROWS)
        faiss.write_index(index, str(path))

    return write


def write_lists(*lists):
    return lambda path: pq.write_table(pa.table({"v": list(lists)}), path, row_group_size=2)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.dat", lambda path: path.write_text("1,2\n"), "unknown kind of file.*--format: npy"),
        ("a.npy", write_twice, "too long"),
        ("a.bin", lambda path: write_bin("u1")(path, ROWS), "--format u8bin or i8bin"),
        ("a.bin", lambda path: path.write_bytes(struct.pack("<4I2f", 1, 2, 1, 2, 1, 9)), "as ground truth has"),
        ("a.h5", write_unfinished_hdf5((10, 6), 30), "not written in full"),
        ("a.h5", write_unfinished_hdf5(None, 0), "not written in full"),
        ("a.parquet", write_lists([1, 2], [3, 4], [5], [6, 7, 8]), "row 2 has 1 values, but the vectors have 2"),
        ("a.parquet", write_lists([1, 2], None), "row 1 has no vector"),
        ("a.parquet", write_lists(None, [1, 2]), "row 0 has no vector"),
        ("a.jsonl", lambda path: path.write_text('{"v": null}\n{"v": [1]}\n'), "line 1 has no vector"),
        ("a.jsonl", lambda path: path.write_text("[1, 2]\n\n[3]\n"), "line 3 has 1 values, but the vectors have 2"),
        ("a.jsonl", lambda path: path.write_text("[1, 2]\n[3, null]\n"), "line 2 has a missing value"),
        ("a.jsonl", lambda path: path.write_text('{"a": [1], "b": [2]}'), "give --array a or --array b"),
        ("a.jsonl", lambda path: path.write_text('{"a": "b"}'), "no column but ids and labels holds numbers"),
        ("a.jsonl", lambda path: path.write_text("[1, 2]\n[3, 4],\n"), "line 2 is no JSON"),
        ("a.json", lambda path: path.write_text("[\n[1, 2],\n[3, 4],\n]"), "line [34] is no JSON"),
        ("a.json", lambda path: path.write_text("[[1, 2], [3]]"), "row 1 has 1 values"),
        ("a.npy.gz", lambda path: path.write_bytes(gzip.compress(b"rows")), "unpack it"),
        ("a.csv.gz", lambda path: path.write_text("1,2\n"), "Not a gzipped file"),
        ("a.bin", lambda path: path.write_bytes(b"1 1\na \0\0\0\0\nb \0\0\0\0\n"), "too long for 1 words"),
        ("a.faiss", write_trained("PCA2,Flat"), "passed a PCAMatrix"),
        ("a.faiss", write_trained("L2norm,HNSW8"), "not flat"),
        ("a.parquet", write_lists([1, 2], [3, 4], [5, 6], [7, None]), "row 3 has a missing value"),
        ("a.parquet", write_lists("a", "b"), "no column but ids and labels holds numbers"),
        ("a.npy", lambda path: path.write_text("1,2\n3,4\n5,6\n"), "magic string"),
        ("a.npy", lambda path: path.write_bytes(b"\x93NUMPY\1\0\3\0{(\n"), "header is damaged"),
        ("a.npy", lambda path: np.save(path, np.ones(5)), r"shape \(5,\)"),
        ("a.npy", lambda path: np.save(path, np.ones((5, 0))), r"shape \(5, 0\)"),
        ("a.npy", lambda path: np.save(path, np.ones((2, 2), complex)), "found complex128"),
        ("a.npy", lambda path: np.save(path, np.array([[{}]])), "Python objects"),
        (
            "a.npz",
            lambda path: np.savez(path, x=ROWS, y=ROWS),
            "'x', 'y' could each hold the vectors; choose one with --array",
        ),
        ("a.fvecs", lambda path: path.write_bytes(struct.pack("<ifif", 1, 0, 2, 0)), "row 1 claims 2 dimensions"),
        ("a.fvecs", lambda path: path.write_bytes(struct.pack("<ii", -1, 0)), "rows of -1 dimensions"),
        ("a.u8bin", lambda path: write_bin("<f4")(path, ROWS), "too long"),
        ("a.fbin", lambda path: path.write_bytes(b"\xff" * 16), "cut short"),
        ("a.h5", lambda path: h5py.File(path, "w").close(), "a matrix of real numbers, found nothing"),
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
    with open_vectors([tmp_path / "a.h5"]) as file:
        assert file.metric == "angular"
        assert file.query_name == "test"
    with open_vectors([tmp_path / "ip"]) as file:
        assert (file.metric, file.query_name, file.ids) == ("ip", None, None)
    with open_vectors([tmp_path / "map"]) as file:
        assert file.ids[:2].tolist() == [1000, 999]


@pytest.mark.parametrize(
    ("name", "module", "package"),
    [
        ("a.hdf5", "h5py", "h5py"),
        ("fixed.parquet", "pyarrow.parquet", "pyarrow"),
        ("half.safetensors", "safetensors", "safetensors"),
        ("float8.safetensors", "ml_dtypes", "ml_dtypes"),
    ],
)
def test_a_missing_library_gives_its_install_command(tmp_path, monkeypatch, name, module, package):
    (WRITERS | {"float8.safetensors": write_safetensors(ml_dtypes.float8_e5m2)})[name](tmp_path / name, ROWS)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"pip install {package}$"):
        read(tmp_path / name)


def test_the_format_says_whether_bytes_are_signed(tmp_path):
    write_bin("i1")(tmp_path / "a.bin", np.array([[-1, 2]]))
    assert read(tmp_path / "a.bin", format="i8bin").tolist() == [[-1, 2]]
    assert read(tmp_path / "a.bin", format="u8bin").tolist() == [[255, 2]]
    with pytest.raises(ValueError, match="unknown format 'bytes'"):
        read(tmp_path / "a.bin", format="bytes")


@pytest.mark.parametrize(
    ("base", "query", "expected"),
    [
        ("a.bin", "q.bin", ("i8bin", "i8bin")),
        ("a.dat", "q.npy", ("i8bin", None)),
        ("a.npy", "q.dat", (None, "i8bin")),
        ("a.u8bin", "q.npy", ("i8bin", None)),
        ("a.u8bin", "q.u8bin", ("i8bin", "i8bin")),
    ],
)
def test_the_format_goes_to_the_files_that_need_it(base, query, expected):
    assert tuple(options.format for options in divided(FileOptions("i8bin"), [base], query)) == expected


def write_named_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


NAMED_WRITERS = {
    "a.npz": lambda path, arrays: np.savez(path, **arrays),
    "a.h5": write_named_hdf5,
    "a.safetensors": lambda path, arrays: safetensors.numpy.save_file(arrays, path),
    "a.parquet": lambda path, arrays: pd.DataFrame({key: list(rows) for key, rows in arrays.items()}).to_parquet(path),
}


@pytest.mark.parametrize("name", NAMED_WRITERS)
def test_an_array_is_chosen_by_name_where_there_are_several(tmp_path, name):
    path = tmp_path / name
    NAMED_WRITERS[name](path, {"image": ROWS, "text": ROWS + 1})
    np.testing.assert_array_equal(read(path, array="text"), ROWS + 1)
    np.testing.assert_array_equal(read(path, query_array="text"), ROWS)
    np.testing.assert_array_equal(queries(path, array="text"), ROWS + 1)
    np.testing.assert_array_equal(queries(path, array="text", query_array="image"), ROWS)
    for call, cause in (
        (lambda: read(path), "(with|give) --array"),
        (lambda: queries(path), "(with|give) --query-array"),
        (lambda: read(path, array="txt"), "no array or column 'txt'; found 'image', 'text'"),
        (lambda: queries(path, query_array="txt"), "no array or column 'txt'"),
    ):
        with pytest.raises(ValueError, match=cause):
            call()


def test_queries_need_not_have_the_name_of_the_base_and_one_may_be_flat(tmp_path):
    np.save(tmp_path / "one.npy", ROWS[3])
    np.savez(tmp_path / "one.npz", q=ROWS[3])
    np.savez(tmp_path / "both.npz", corpus=ROWS, queries=ROWS[3])
    for name in ("one.npy", "one.npz", "both.npz"):
        np.testing.assert_array_equal(queries(tmp_path / name, array="corpus"), ROWS[3:4])
    with open_vectors([tmp_path / "both.npz"]) as file:
        np.testing.assert_equal((file.base[:], file.query_name), (ROWS, "queries"))


def test_files_of_any_kind_join_into_one_base(tmp_path):
    parts = {"a.hdf5": ROWS[:7], "plain.npy": ROWS[:0], "large.parquet": ROWS[7:30], "a.vec": ROWS[30:]}
    for name, rows in parts.items():
        WRITERS[name](tmp_path / name, rows)
    pq.write_table(pa.table({"v": pa.array([], pa.list_(pa.float32()))}), tmp_path / "empty.parquet")
    with open_vectors([tmp_path / name for name in (*parts, "empty.parquet")]) as file:
        for span in (slice(None), slice(29, 31), slice(3, 7), slice(7, 8)):
            np.testing.assert_array_equal(file.base[span], ROWS[span])
        assert (file.metric, file.query_name) == ("l2", "test")


def test_joined_files_keep_their_ids_and_must_agree(tmp_path):
    paths = {name: tmp_path / name for name in ("map", "short map", "ip", "l2", "narrow")}
    write_id_map(paths["map"], ROWS[:3])
    write_id_map(paths["short map"], ROWS[:1])
    write_faiss(paths["ip"], ROWS, faiss.METRIC_INNER_PRODUCT)
    write_faiss(paths["l2"], ROWS)
    write_faiss(paths["narrow"], ROWS[:, :2])

    def joined(*names):
        with open_vectors([paths[name] for name in names]) as file:
            return file

    assert joined("map", "short map").ids.tolist() == [1000, 999, 998, 1000]
    assert joined("l2", "ip").metric == "ip and l2"
    with pytest.raises(ValueError, match=r"narrow has 2 dimensions, but .*l2 has 6"):
        joined("l2", "narrow")
    with pytest.raises(ValueError, match=r"only one of .* gives its rows ids"):
        joined("map", "l2")


def test_a_base_may_have_more_files_than_can_be_open(tmp_path):
    resource = pytest.importorskip("resource")
    paths = [tmp_path / f"{i}.fvecs" for i in range(300)]
    for i, path in enumerate(paths):
        vecs_io.fvecs_write(path, np.full((1, 2), i))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        with open_vectors(paths) as file:
            assert file.base[:][:, 0].tolist() == list(range(300))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("group_rows", [7000, 10**6])
def test_parquet_is_read_in_any_order_without_loading_a_row_group(tmp_path, group_rows):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((100_000, 64), np.float32)
    table = pa.table({"v": pa.FixedSizeListArray.from_arrays(rows.ravel(), 64)})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=group_rows)
    before = pa.total_allocated_bytes()
    with open_vectors([tmp_path / "a.parquet"]) as file:
        for start in (0, 3000, 6000, 6500, 14_000, 98_000, 13_999, 0):
            np.testing.assert_array_equal(file.base[start : start + 3000], rows[start : start + 3000])
            assert pa.total_allocated_bytes() - before < rows.nbytes / 2


@pytest.mark.parametrize(
    ("types", "joined"), [("f2 f2", "f2"), ("u1 i1", "f4"), ("u1 f2", "f4"), (">f2 f2", "f2"), ("i1 i4", "f8")]
)
def test_joined_files_keep_a_type_that_they_share(tmp_path, types, joined):
    for name, dtype, rows in zip("ab", types.split(), np.split(ROWS, 2), strict=True):
        np.save(tmp_path / name, rows.astype(dtype))
    with open_vectors([tmp_path / "a.npy", tmp_path / "b.npy"]) as file:
        np.testing.assert_array_equal(file.base[:], ROWS.astype(joined), strict=True)


def test_bfloat16_joins_other_types(tmp_path):
    for name in ("brain.safetensors", "a.u8bin"):
        WRITERS[name](tmp_path / name, ROWS)
    with open_vectors([tmp_path / "brain.safetensors", tmp_path / "a.u8bin"]) as file:
        np.testing.assert_array_equal(file.base[:], np.vstack([ROWS, ROWS]), strict=True)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_array_is_verified_even_if_only_a_part_is_read(tmp_path, save):
    save(tmp_path / "a.npz", np.random.default_rng(0).random((5000, 8)))
    content = bytearray((tmp_path / "a.npz").read_bytes())
    content[100_000] ^= 1
    (tmp_path / "a.npz").write_bytes(content)
    with pytest.raises(ValueError, match=r"a\.npz: (Bad CRC|Error -3)"), open_vectors([tmp_path / "a.npz"]):
        pass


def test_a_joined_file_that_changes_before_its_turn_is_named(tmp_path):
    for name in "ab":
        np.save(tmp_path / name, ROWS)
    with open_vectors([tmp_path / "a.npy", tmp_path / "b.npy"]) as file:
        np.save(tmp_path / "a", np.vstack([ROWS, ROWS]))
        with pytest.raises(ValueError, match=r"a\.npy: the file has changed"):
            file.base[:]


def test_a_folder_gives_a_row_for_each_file_with_numbers_in_their_order(tmp_path):
    for number, row in enumerate(ROWS):
        np.save(tmp_path / f"image {number}", row[None] if number % 2 else row.astype(np.float16))
    for stray in ("._image 1.npy", "notes.txt"):
        (tmp_path / stray).write_text("no vector")
    with open_vectors([tmp_path]) as file:
        np.testing.assert_array_equal(file.base[3:], ROWS[3:], strict=True)
        assert file.names[10] == "image 10.npy"
        assert str(file.base).endswith("34 more, 'image 37.npy', 'image 38.npy', 'image 39.npy'")
    for odd, cause in ((ROWS[0, :2], r"odd.npy has shape \(2,\)"), (ROWS, r"image 0.npy: expected one vector a row")):
        np.save(tmp_path / "odd", odd)
        with pytest.raises(ValueError, match=cause):
            read(tmp_path)


@pytest.mark.parametrize(
    ("description", "type_name", "size"),
    [
        ("SQfp16", "float16", 2),
        ("IDMap,SQbf16", "bfloat16", 2),
        ("SQ8_direct", "uint8", 1),
        ("SQ8_direct_signed", "int8", 1),
    ],
)
def test_an_untrained_scalar_quantizer_gives_its_rows_in_their_own_type(tmp_path, description, type_name, size):
    index, rows = faiss.index_factory(6, description), ROWS if type_name == "uint8" else ROWS - 50
    index.add_with_ids(rows, np.arange(40)) if "IDMap" in description else index.add(rows)
    faiss.write_index(index, str(tmp_path / "a.faiss"))
    with open_vectors([tmp_path / "a.faiss"]) as file:
        np.testing.assert_array_equal(file.base.floats(), rows)
        assert file.base[:].itemsize == size
        assert str(file.base).endswith(f" of {type_name}")


def test_a_trained_scalar_quantizer_is_refused(tmp_path):
    write_trained("SQ8")(tmp_path / "a.faiss")
    with pytest.raises(ValueError, match="may not hold the vectors as they were given"):
        read(tmp_path / "a.faiss")


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "bool", "int16", "uint32"])
def test_safetensors_of_any_real_type_give_their_values(tmp_path, dtype):
    rows = (ROWS / 8).astype(getattr(ml_dtypes, dtype, dtype))
    safetensors.numpy.save_file({"odd": np.ones(3, "u1"), "emb": rows}, tmp_path / "a.safetensors")
    np.testing.assert_array_equal(read(tmp_path / "a.safetensors"), rows.astype(np.float64))


@pytest.mark.parametrize("line_end", [b"\n", b""])
@pytest.mark.parametrize(
    ("d", "keys"),
    [(25, ["New York", "a", "New Day", "Vitamin A", "São Paulo de Olivença", "Route 66"]), (2, ["a", "wört", "\xa0"])],
)
def test_binary_word2vec_takes_keys_with_spaces_and_values_that_look_like_words(tmp_path, line_end, d, keys):
    keys = keys * 1000
    rows = np.random.default_rng(0).standard_normal((len(keys), d), np.float32)
    rows[1::7, 0] = np.frombuffer(b"ab ?", "<f4")[0]
    records = (f"{key} ".encode() + row.tobytes() + line_end for key, row in zip(keys, rows, strict=True))
    (tmp_path / "a.bin").write_bytes(f"{len(keys)} {d}\n".encode() + b"".join(records))
    np.testing.assert_array_equal(read(tmp_path / "a.bin"), rows)


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda source: source.unlink(), "takes rows from b.h5, which is missing"),
        (lambda source: write_named_hdf5(source, {"other": ROWS}), r"b\.h5: .*'train' doesn't exist"),
        (write_unfinished_hdf5((10, 6), 30), "not written in full"),
    ],
)
def test_a_virtual_data_set_needs_all_its_sources(tmp_path, harm, cause):
    layout = h5py.VirtualLayout((80, 6), "f4")
    for start, name in ((0, "a.h5"), (40, "b.h5")):
        write_hdf5(tmp_path / name, ROWS + start)
        layout[start : start + 40] = h5py.VirtualSource(name, "train", ROWS.shape)
        with h5py.File(tmp_path / f"from {name}", "w") as file:
            file.create_virtual_dataset("train", layout)
    np.testing.assert_array_equal(read(tmp_path / "from b.h5"), np.vstack([ROWS, ROWS + 40]))
    with pytest.raises(ValueError, match="not written in full"):
        read(tmp_path / "from a.h5")
    harm(tmp_path / "b.h5")
    with pytest.raises(ValueError, match=cause):
        read(tmp_path / "from b.h5")


def test_a_broken_link_does_not_make_the_queries_the_base(tmp_path):
    write_named_hdf5(tmp_path / "a.h5", {"train": h5py.ExternalLink("gone.h5", "train"), "test": ROWS})
    with pytest.raises(ValueError, match="'train' is a link to a file or a data set that is missing"):
        read(tmp_path / "a.h5")
    np.testing.assert_array_equal(read(tmp_path / "a.h5", array="test"), ROWS)

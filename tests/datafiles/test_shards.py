"""A folder of shards is one base."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest

from adaptive_index.datafiles import FileOptions, joining, open_vectors

ROWS = np.random.default_rng(0).standard_normal((12, 3))
NUMBERS = (0, 1, 2, 9, 10, 100)

pytestmark = pytest.mark.filterwarnings("error")


def json_lines(ids, rows):
    return "".join(json.dumps({"id": id, "v": row}) + "\n" for id, row in zip(ids, rows.tolist(), strict=True))


WRITERS = {
    "snappy.parquet": lambda path, ids, rows: pd.DataFrame({"id": ids, "v": list(rows)}).to_parquet(path),
    "csv": lambda path, ids, rows: pd.DataFrame(rows, pd.Index(ids, name="id")).to_csv(path),
    "json": lambda path, ids, rows: path.write_text(json_lines(ids, rows)),
    "jsonl.gz": lambda path, ids, rows: path.write_bytes(gzip.compress(json_lines(ids, rows).encode())),
    "npz": lambda path, ids, rows: np.savez(path, id=ids, rows=rows),
}


def write_shards(folder, suffix):
    for number, some in zip(NUMBERS, np.split(np.arange(12), 6), strict=True):
        WRITERS[suffix](folder / f"part-{number}.{suffix}", (100 - some).tolist(), ROWS[some])


def read(*paths, **options):
    with open_vectors(paths, FileOptions(**options)) as file:
        return file.base[:], file.ids


@pytest.mark.parametrize("bytes_kept", [0, 100, 2**30])
@pytest.mark.parametrize("suffix", WRITERS)
def test_shards_come_in_the_order_of_their_numbers_without_the_files_around_them(
    tmp_path, monkeypatch, suffix, bytes_kept
):
    monkeypatch.setattr(joining, "_MOST_BYTES_KEPT", bytes_kept)
    write_shards(tmp_path, suffix)
    for stray in ("_SUCCESS", f"_metadata.{suffix}", f".part-0.{suffix}.crc", "README.md"):
        (tmp_path / stray).touch()
    np.testing.assert_equal(read(tmp_path, ids="id"), (ROWS, 100 - np.arange(12)))


@pytest.mark.parametrize("suffix", ["snappy.parquet", "csv", "jsonl.gz"])
def test_a_shard_without_rows_and_files_of_notes_change_nothing(tmp_path, suffix):
    write_shards(tmp_path, suffix)
    WRITERS[suffix](tmp_path / f"a.{suffix}", [], ROWS[:0])
    for notes in ("info.json", "notes.txt"):
        (tmp_path / notes).write_text("{}")
    np.testing.assert_equal(read(tmp_path, ids="id"), (ROWS, 100 - np.arange(12)))


def test_npy_files_are_shards_unless_each_holds_one_vector(tmp_path):
    np.save(tmp_path / "10.npy", ROWS[11:])
    np.save(tmp_path / "9.npy", ROWS[:11])
    np.testing.assert_array_equal(read(tmp_path)[0], ROWS)


def test_several_formats_or_none_need_the_users_word(tmp_path):
    (tmp_path / "part-0").write_text("1.5,2.5\n")
    with pytest.raises(ValueError, match="no file that is known to hold vectors; give --format"):
        read(tmp_path)
    assert read(tmp_path, format="csv")[0].tolist() == [[1.5, 2.5]]
    write_shards(tmp_path, "npz")
    (tmp_path / "labels.csv").write_text("a\n")
    with pytest.raises(ValueError, match="files of the kinds 'csv', 'npz'; give --format"):
        read(tmp_path)
    np.testing.assert_array_equal(read(tmp_path, format="npz")[0], ROWS)


def test_files_in_a_shells_order_keep_it_and_get_a_warning(tmp_path):
    write_shards(tmp_path, "npz")
    with pytest.warns(UserWarning, match=r"part-100\.npz comes before .*part-2\.npz"):
        rows = read(*sorted(tmp_path.iterdir()))[0]
    np.testing.assert_array_equal(rows[4:6], ROWS[8:10])
    read(tmp_path / "part-2.npz", tmp_path / "part-1.npz", tmp_path / "part-10.npz")


@pytest.mark.parametrize(
    ("first", "second", "joined"),
    [(1, 2**64 - 1, [1, 2**64 - 1]), (-1, 2**64 - 1, ["-1", str(2**64 - 1)]), (7, "007", ["7", "007"])],
)
def test_the_ids_of_shards_keep_their_values_where_their_types_differ(tmp_path, first, second, joined):
    for name, id in (("a.csv", first), ("b.csv", second)):
        WRITERS["csv"](tmp_path / name, [id], ROWS[:1])
    assert read(tmp_path, ids="id")[1].tolist() == joined

"""One rule chooses the vectors and the ids of a table, whatever its format."""

import csv
import json
import re
import shlex
import subprocess
import sys
import warnings
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from adaptive_index.datafiles import FileOptions, open_vectors

ROWS = [[0.1, 0.1], [5.5, -5.5], [0.2, 1e-05]]
X, Y = map(list, zip(*ROWS, strict=True))
SPANS = [[0, 5], [5, 9], [9, 12]]

pytestmark = pytest.mark.filterwarnings("error", "ignore:left out the columns")


def records(columns):
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def write_delimited(path, columns):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter="," if path.suffix == ".csv" else "\t")
        writer.writerows([columns, *zip(*columns.values(), strict=True)])


def write_parquet(path, columns):
    is_unsigned = {name: isinstance(cells[0], int) and cells[0] >= 2**63 for name, cells in columns.items()}
    arrays = {name: pa.array(cells, pa.uint64() if is_unsigned[name] else None) for name, cells in columns.items()}
    pq.write_table(pa.table(arrays), path, row_group_size=2)


WRITERS = {
    "csv": write_delimited,
    "tsv": write_delimited,
    "jsonl": lambda path, columns: path.write_text("\n".join(map(json.dumps, records(columns)))),
    "json": lambda path, columns: path.write_text(json.dumps(records(columns), indent=2)),
    "parquet": write_parquet,
}
with_nesting = pytest.mark.parametrize("read", ["jsonl", "json", "parquet"], indirect=True)


@pytest.fixture(params=WRITERS)
def read(request, tmp_path):
    def run(columns, **options):
        WRITERS[request.param](path := tmp_path / f"a.{request.param}", columns)
        with open_vectors([path], FileOptions(**options)) as file:
            return (file.base[:].tolist(), file.ids) if "ids" in options else file.base[:].tolist()

    return run


@pytest.mark.parametrize(
    "columns",
    [
        {"id": [7, 8, 9], "year": [1990, 1991, 1992], "text": ["a", "[1] b", None], "v": ROWS},
        {"embedding": [json.dumps(row, separators=",:") for row in ROWS]},
        {"v": [list(map(str, row)) for row in ROWS]},
        {"v": [[row] for row in ROWS]},
        {"doc_id": [10, 11, 90], "emb_0": X, "emb_1": Y, "is_new": [True, False, True]},
        {"emb_1": Y, "emb_0": X},
        {"__index_level_0__": [10, 11, 90], "x": list(map(str, X)), "y": list(map(str, Y))},
        {"embedding_model": ["a-3"] * 3, "has_embedding": [True] * 3, "sha": ["0f" * 64] * 3, "embedding": ROWS},
    ],
    ids=lambda columns: ",".join(columns),
)
def test_every_format_gives_the_same_vectors(read, columns):
    assert read(columns) == ROWS


@with_nesting
@pytest.mark.parametrize(
    "columns",
    [
        {"embeddings": [{"title": row, "model": "a"} for row in ROWS]},
        {"a": [{"b": {"c": row}, "n": 1} for row in ROWS]},
        {"v": ROWS, "meta": [{"pages": [4]}] * 3, "years": [["2020"]] * 3},
    ],
    ids=lambda columns: ",".join(columns),
)
def test_a_vector_may_lie_further_down_and_short_metadata_is_none(read, columns):
    assert read(columns) == ROWS


@with_nesting
def test_an_inner_field_goes_by_a_dotted_name(read):
    columns = {"embeddings": [{"title": row, "body": [1.5, 2]} for row in ROWS], "meta": [{"key": k} for k in "abc"]}
    with pytest.raises(ValueError, match=r"several columns hold lists.* --array embeddings\.title"):
        read(columns)
    rows, ids = read(columns, array="embeddings.title", ids="meta.key")
    assert (rows, ids.tolist()) == (ROWS, ["a", "b", "c"])


@pytest.mark.parametrize(
    ("columns", "readings"),
    [
        ({"span": SPANS, "embedding": list(map(str, ROWS))}, [SPANS, ROWS]),
        ({"span": SPANS, "e": [f"{x} {y:f}" for x, y in ROWS]}, [ROWS, SPANS]),
        ({"span": SPANS, "embedding": ["zczMPc3MzD0="] * 3}, [SPANS]),
        ({"span": SPANS, "data": ["zczMPc3M" * 32] * 3}, [SPANS]),
        ({"span": SPANS, "titleVector": [None] * 3}, [SPANS]),
        ({"x": X, "y": Y, "emb": ["see the other file"] * 3}, [ROWS]),
        ({"key": [10, 11, 90], "x": X, "y": Y}, [ROWS, [[10, *ROWS[0]], [11, *ROWS[1]], [90, *ROWS[2]]]]),
    ],
    ids=lambda value: ",".join(value) if isinstance(value, dict) else "",
)
def test_a_doubt_is_refused_with_the_options_that_settle_it(read, columns, readings):
    with pytest.raises(ValueError, match="give --array") as refusal:
        read(columns)
    options = re.findall(r"--array (\S+)", str(refusal.value))
    assert [read(columns, array=shlex.split(option)[0]) for option in options] == readings


@pytest.mark.parametrize("cell", ["[0.1, 0.2, 0.", [[0.1, 0.2], [0.3, 0.4]]])
def test_a_column_that_may_hide_vectors_is_never_passed_over_in_silence(read, cell):
    with pytest.raises(ValueError, match=r"column 'e' has .* neither a number nor a list"):
        read({"span": SPANS, "e": [cell] * 3})
    for columns in ({"embedding": ROWS}, {"clip": [[0.5] * 16] * 3}):
        with pytest.warns(UserWarning, match=r"left out the columns \['e'\]"):
            assert [read(columns | {"e": [cell] * 3})] == list(columns.values())


def test_a_column_that_starts_late_is_not_passed_over_in_silence(read):
    columns = {"span": [[0, 5]] * 151, "late": [None] * 150 + [[0.5, 0.5]]}
    with pytest.raises((ValueError, UserWarning), match="'late'"), warnings.catch_warnings(action="error"):
        read(columns)


@pytest.mark.parametrize("read", ["parquet"], indirect=True)
def test_parquets_own_types(read):
    pictures, packed = [bytes(200), bytes(300), bytes(250)], [bytes(200)] * 3
    assert read({"picture": pictures, "day": np.arange(3).astype("M8[ns]"), "v": ROWS}) == ROWS
    assert read({"x": [Decimal(str(x)) for x in X], "y": Y}) == ROWS
    with pytest.raises(ValueError, match="column 'blob' has"):
        read({"span": SPANS, "blob": packed})


def test_json_fields_may_vary_from_line_to_line(tmp_path):
    lines = [{"year": 1990, "v": [1, 2], "id": 7}, {"id": "2020-01-01", "v": "[3, 4.5]", "year": {"about": "then"}}]
    (tmp_path / "a.jsonl").write_text("\ufeff" + "\r\n \r\n".join(map(json.dumps, lines)), "utf-8")
    with open_vectors([tmp_path / "a.jsonl"], FileOptions(ids="id")) as file:
        assert (file.base[:].tolist(), file.ids.tolist()) == ([[1, 2], [3, 4.5]], ["7", "2020-01-01"])


@pytest.mark.parametrize(
    ("lines", "ids", "others"),
    [
        (["10 0.1 0.1", "11 5.5 5.5", "90 0.2 0.1"], "1", "2,3"),
        ([f"{3 * i} {i % 2} 4" for i in range(9)], "1", "2,3"),
        ([f"0.5 {i}.5 {i % 2}" for i in range(9)], "3", "1,2"),
    ],
)
def test_without_a_header_ids_and_labels_do_not_become_a_coordinate(tmp_path, lines, ids, others):
    (path := tmp_path / "a.tsv").write_text("\n".join(lines).replace(" ", "\t"))
    with pytest.raises(ValueError, match=f"column '{ids}' could hold ids.* give --array {others} or --array 1:3"):
        open_vectors([path]).__enter__()
    table = np.loadtxt(path)
    with open_vectors([path], FileOptions(ids=ids)) as file:
        np.testing.assert_equal((file.base[:], file.ids), (np.delete(table, int(ids) - 1, 1), table[:, int(ids) - 1]))


@pytest.mark.parametrize(
    ("ids", "dtype"),
    [
        ([2**53 + 1, -(2**63), 0], np.int64),
        ([2**64 - 1, 2**63 + 1, 3], np.uint64),
        (["007", "7", "1.10"], object),
        (["NA", "nan", "=é"], object),
    ],
    ids=str,
)
@pytest.mark.parametrize("vectors", [{"v": ROWS}, {"x": X, "y": Y}], ids=len)
def test_ids_keep_their_exact_values_and_are_no_coordinate(read, vectors, ids, dtype):
    rows, found = read({"Key": ids} | vectors, ids="key")
    assert (rows, found.tolist(), found.dtype) == (ROWS, ids, dtype)


@pytest.mark.parametrize("ids", [[1, None, 3], ["a", "", "c"]], ids=str)
def test_a_missing_id_is_refused(read, ids):
    with pytest.raises(ValueError, match="row 1 has no id"):
        read({"key": ids, "v": ROWS}, ids="key")


def test_queries_have_ids_only_if_they_have_their_column(tmp_path):
    (tmp_path / "a.csv").write_text("0.5,1.5\n")
    (tmp_path / "a.jsonl").write_text("[0.5, 1.5]\n")
    for name, query_array in (("a.csv", "1,2"), ("a.jsonl", None), ("a.jsonl", "any")):
        with open_vectors([tmp_path / name], FileOptions(ids="1", query_array=query_array), for_queries=True) as file:
            assert (file.base[:].tolist(), file.ids) == ([[0.5, 1.5]], None)


def test_an_id_in_another_encoding_is_refused_and_not_garbled(tmp_path):
    (tmp_path / "a.csv").write_text("name,x\nZürich,1.5\n", "cp1252")
    with pytest.raises(ValueError, match="the id of row 0 is not UTF-8"):
        open_vectors([tmp_path / "a.csv"], FileOptions(ids="name")).__enter__()


def test_the_readers_load_no_table_library_before_they_read():
    code = "import sys, adaptive_index.datafiles.parts; sys.exit(bool({'pandas', 'pyarrow'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)

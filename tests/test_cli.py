import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from faiss.contrib.vecs_io import fvecs_write, ivecs_read
from PIL import Image

import adaptive_index as ai
from adaptive_index import __version__, faiss
from adaptive_index.cli import main
from adaptive_index.harness import datasets
from tests import oracle

BASE, QUERIES = datasets.load("clusters", n=500, d=8, queries=10)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fvecs_write("base.fvecs", BASE)
    np.save("queries.npy", QUERIES)
    np.savez("both.npz", base=BASE, queries=QUERIES)
    np.save("narrow.npy", QUERIES[:, :3])
    np.save("none.npy", QUERIES[:0])
    Path("cut.fvecs").write_bytes(Path("base.fvecs").read_bytes()[:-1])
    Path("xy.csv").write_text("x,y\n1,2\n")
    Path("named.csv").write_text("name,x,y\na,1,2\n")
    Path("header.csv").write_text("id,x,y\n")
    Path("yx.csv").write_text("y,x\n2,1\n")
    Path("years.csv").write_text("2019,2020\n1,2\n")
    Path("plain.csv").write_text("3,4\n5,6\n")
    Path("empty.npy").touch()
    Path("notes.doc").write_text("hello")


def test_compare_prints_a_table_shows_progress_and_writes_its_files(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    options = "-k 3 --metric IP --backends adaptive,faiss-panorama faiss-hnsw --repeats 2 --csv a.csv --plot a.png"
    assert main(f"compare base.fvecs --queries queries.npy {options}".split()) == 0
    out, err = capsys.readouterr()
    assert out.startswith("base.fvecs: 500 rows of 8 dimensions, 10 queries, ip, k = 3, 1 thread\n")
    assert "100%" in next(line for line in out.splitlines() if line.startswith("adaptive"))
    assert "building adaptive" in err
    assert pd.read_csv("a.csv").backend.tolist() == ["adaptive", "faiss-panorama", "faiss-hnsw", "faiss-flat"]
    with Image.open("a.png") as picture:
        assert picture.format == "PNG"


def test_search_writes_ground_truth_in_either_format():
    assert main(["search", "base.fvecs", "queries.npy", "-k", "4", "-o", "out.ivecs", "--chunk-rows", "99"]) == 0
    assert main(["search", "both.npz", "both.npz", "-k", "4", "-o", "out.npz", "--threads", "2"]) == 0
    distances, ids = oracle.search(BASE, QUERIES, 4)
    np.testing.assert_array_equal(ivecs_read("out.ivecs"), ids)
    with np.load("out.npz") as out:
        np.testing.assert_equal(dict(out), {"ids": ids, "distances": distances})


def test_search_takes_a_base_in_parts_with_a_named_format_and_options_in_between():
    fvecs_write("part-0", BASE[:123])
    fvecs_write("part-1", BASE[123:])
    np.savez("named.npz", one=QUERIES[0], other=QUERIES)
    for base in ("part-0 part-1 named.npz --format fvecs", "base.fvecs --threads 1 named.npz"):
        assert main(f"search {base} --query-array one -o out.ivecs".split()) == 0
        np.testing.assert_array_equal(ivecs_read("out.ivecs"), oracle.search(BASE, QUERIES[:1], 10)[1])


def test_a_sweep_brings_its_own_backends_and_the_file_options_reach_compare(capsys):
    np.savez("named.npz", a=BASE[:99], b=BASE, c=QUERIES)
    options = "--sweep --repeats 1 --rotation none --array b --query-array c --csv a.csv --plot a.svg"
    assert main(f"compare {options} named.npz".split()) == 0
    table = pd.read_csv("a.csv")
    assert table.backend.unique().tolist() == ["adaptive", "faiss-flat", "faiss-pq-fastscan", "faiss-hnsw"]
    assert table.effort.nunique() > 10
    assert table.loc[0, ["data", "rows", "rotation", "batch_queries"]].tolist() == ["named.npz", 500, "none", 10]
    assert table.blas[0] in " ".join(capsys.readouterr().out.split())
    assert "recall" in Path("a.svg").read_text()


@pytest.mark.filterwarnings("always")
def test_a_warning_is_one_line_and_comes_once(capsys):
    Path("a.csv").write_text("id,x\n7,9\n8,1\n")
    assert main(["search", "a.csv", "a.csv", "-o", "out.npz"]) == 0
    assert capsys.readouterr().err.count("adaptive-index: warning: left out the columns ['id']") == 1


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize(
    "command",
    ["search a.tsv a.tsv -o a.npz", "dedup a.tsv -o a.npz", "diagnose a.tsv", "compare a.tsv -k 1 --backends adaptive"],
)
def test_every_command_takes_the_options_of_a_table_and_says_what_it_read(capsys, command):
    Path("a.tsv").write_text("country\t2019\t2020\t2021\nA\t1,250\t980\t7\nB\t5\t6\t7\n")
    assert main([*command.split(), "--header", "--decimal", "."]) == 0
    assert "Read a.tsv: 2 rows x 3 columns of float64, from '2019:2021'\n" in capsys.readouterr().out


@pytest.mark.parametrize("part", ["rows", "ids", "layout"])
def test_no_command_takes_a_damaged_index_file(capsys, part):
    rows, index = datasets.load("clusters", n=3000, d=8)[0], faiss.IndexIDMap(ai.AdaptiveFlatIndex(8))
    index.add_with_ids(rows, np.arange(3000))
    index.prepare()
    ai.write_index(index, "a.faiss")
    content = bytearray(Path("a.faiss").read_bytes())
    starts = {"rows": 1000, "ids": rows.nbytes + 1000, "layout": (rows.nbytes + 8 * len(rows) + len(content)) // 2}
    content[starts[part] : starts[part] + 4096] = bytes(4096)
    Path("a.faiss").write_bytes(content)
    for command in (
        "search a.faiss queries.npy -o out.npz",
        "search a.faiss queries.npy -o out.npz --chunk-rows 100",
        "search base.fvecs a.faiss queries.npy -o out.npz",
        "search base.fvecs a.faiss -o out.npz",
        "dedup a.faiss -o out.npz",
        "compare a.faiss",
        "diagnose a.faiss",
    ):
        assert main(command.split()) == 1
        assert "a.faiss is damaged" in capsys.readouterr().err
    assert not Path("out.npz").exists()


def test_dedup_shows_progress_states_its_threshold_and_counts(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    np.save("a.npy", np.uint8([[0, 0], [9, 9], [3, 4], [9, 9]]))
    assert main(["dedup", "a.npy", "--max-distance", "5", "-o", "out.csv"]) == 0
    out, err = capsys.readouterr()
    assert out.splitlines() == [
        "Read a.npy: 4 rows x 2 columns of uint8",
        "A row is a duplicate if it has a Euclidean distance (not squared) of at most 5 with an earlier kept row",
        "Found 2 duplicates among 4 rows, leaving 2. Wrote out.csv",
    ]
    assert "comparing" in err
    assert Path("out.csv").read_text().split() == ["id,keep,repeats", "0,True,0", "1,True,1", "2,False,0", "3,False,1"]


IDS = {
    "numbers": [2**53 + 1, -5, 2**63 - 1, 0],
    "unsigned": [2**64 - 1, 5, 2**63 + 1, 0],
    "text": ["007", 'é, "a"', "1e5", "NA"],
}
READ_BACK = {"csv": partial(pd.read_csv, dtype={"id": str, "query": str, "repeats": str}, keep_default_na=False)}


@pytest.mark.parametrize("out", ["csv", "parquet"])
@pytest.mark.parametrize("kind", IDS)
def test_search_and_dedup_answer_a_folder_of_shards_with_its_own_ids(kind, out):
    ids, rows = IDS[kind], BASE[[0, 1, 0, 2]]
    Path("shards").mkdir()
    for number, span in ((2, slice(2)), (10, slice(2, 4))):
        pd.DataFrame({"key": ids[span], "v": list(rows[span])}).to_parquet(f"shards/part-{number}.parquet")
    pd.DataFrame({"key": ["q1", "q2"], "v": list(QUERIES[:2])}).to_parquet("q.parquet")
    assert main(f"search shards q.parquet --ids key -k 5 -o near.{out}".split()) == 0
    assert main(f"dedup shards --ids key -o same.{out}".split()) == 0

    near, same = (READ_BACK.get(out, pd.read_parquet)(f"{name}.{out}") for name in ("near", "same"))
    ids, (distances, numbers) = list(map(str, ids)) if out == "csv" else ids, oracle.search(rows, QUERIES[:2], 4)
    assert near.columns.tolist() == ["query", "rank", "id", "distance"]
    assert near[["query", "rank"]].values.tolist() == [[query, rank] for query in ("q1", "q2") for rank in (1, 2, 3, 4)]
    assert near["id"].tolist() == [ids[number] for number in numbers.ravel()]
    np.testing.assert_array_equal(np.float32(near["distance"]), distances.ravel())
    assert (same["id"].tolist(), same["repeats"].tolist()) == (ids, [ids[0], ids[1], ids[0], ids[3]])


def test_text_ids_stay_text_in_a_csv_and_exact_in_an_npz():
    np.savez("a.npz", rows=[[0.0], [1], [2]], names=["=1+1", "a\r=b", "007"])
    np.save("q.npy", [0.0])
    for out in ("out.csv", "out.npz"):
        assert main(f"search a.npz q.npy --ids names -k 4 -o {out}".split()) == 0
    lines = Path("out.csv").read_bytes().decode().split(os.linesep)
    assert lines[1:] == ['0,1,"\'=1+1",0.0', '0,2,"a\r=b",1.0', '0,3,"007",4.0', ""]
    with np.load("out.npz") as out:
        assert out["ids"].tolist() == [["=1+1", "a\r=b", "007", ""]]


@pytest.mark.filterwarnings("always")
def test_a_query_with_nan_is_named_by_its_id_and_gets_no_line(capsys):
    Path("a.csv").write_text("id,x,y\n7,nan,1\n8,1,1\n")
    assert main(["search", "xy.csv", "a.csv", "-o", "out.csv"]) == 0
    assert Path("out.csv").read_text().split() == ["query,rank,id,distance", "1,1,0,1.0"]
    assert "a.csv: 1 of 2 queries hold NaN" in capsys.readouterr().err
    assert main(["search", "a.csv", "xy.csv", "--ids", "id", "-o", "out.ivecs", "-k", "2"]) == 0
    assert ivecs_read("out.ivecs").tolist() == [[8, -1]]
    assert capsys.readouterr().err.endswith("the first is row 0, with id 7\n")


def test_vibe_gets_a_hundred_neighbours_unasked():
    assert main(["search", "both.npz", "both.npz", "-o", "a.h5", "--hdf5-for", "vibe"]) == 0
    with h5py.File("a.h5") as file:
        np.testing.assert_array_equal(file["neighbors"], oracle.search(BASE, QUERIES, 100)[1])


def test_version_prints_the_installed_one(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"adaptive-index {__version__}\n"


def test_diagnose_reports_every_statistic(capsys):
    assert main(["diagnose", "digits", "--queries", "50"]) == 0
    out = capsys.readouterr().out
    for phrase in ("50 queries", "correlation", "participation", "95%", "intrinsic dimension", "coordinates read"):
        assert phrase in out
    assert "n/a" not in out


def test_reproduce_hands_over_its_folder(monkeypatch):
    folders = []
    monkeypatch.setattr("adaptive_index.harness.paper.reproduce", folders.append)
    assert main(["reproduce", "-o", "paper"]) == 0
    assert folders == [Path("paper")]


def test_plugins_lists_origins_offers_and_failures():
    info = Path("broken-1.2.dist-info")
    info.mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1.2\n")
    (info / "entry_points.txt").write_text("[adaptive_index]\nsad = no_such_module\n")
    command = [sys.executable, "-m", "adaptive_index.cli", "plugins"]
    out = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "builtin-backends: from adaptive-index " in out
    assert "  backends: adaptive, faiss-flat, " in out
    assert "sad: from broken 1.2 (no_such_module)\n  failed to load: ModuleNotFoundError" in out


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("compare cut.fvecs", "cut.fvecs: cut short"),
        ("compare empty.npy", "empty.npy: the file is empty"),
        ("compare notes.doc", "notes.doc: unknown kind of file"),
        ("compare sift", "sift: no such file, nor a built-in set (patches"),
        ("compare both.npz --queries gone.npy", "gone.npy: No such file"),
        ("compare both.npz --backends fais", "unknown backend 'fais'"),
        ("compare both.npz --csv gone/a.csv", "a folder that exists"),
        ("compare both.npz --csv both.npz", "would replace an input"),
        ("compare both.npz --plot a.doc", "unknown kind of picture"),
        ("compare both.npz --plot a.pgf", "unknown kind of picture"),
        ("compare both.npz --plot a.png --csv ./a.png", "would replace the table"),
        ("search both.npz both.npz -o out.npz --threads 99999999999", "threads must be at most"),
        ("diagnose none.npy", "none.npy: expected at least one vector"),
        ("search base.fvecs narrow.npy queries.npy -o out.npz", "narrow.npy has 3 dimensions, but base.fvecs has 8"),
        ("search base.fvecs both.npz queries.npy -o both.npz", "would replace an input"),
        ("diagnose both.npz --array bass", "both.npz: there is no array or column 'bass'"),
        ("search xy.csv yx.csv -o out.npz", "yx.csv has the columns of xy.csv in another order"),
        ("diagnose xy.csv yx.csv", "yx.csv has the columns of xy.csv in another order"),
        ("compare xy.csv --queries yx.csv", "has the columns of xy.csv in another order"),
        ("diagnose .", "empty.npy: "),
        ("compare both.npz --jobs -k 5", "--jobs sets its own k"),
        ("search both.npz both.npz -o out.npz --hdf5-for vibe", "needs an output that ends in .hdf5"),
        ("search both.npz both.npz -o a.h5 --metric ip --hdf5-for ann-benchmarks", "ann-benchmarks has no metric ip"),
        ("search years.csv plain.csv --header -o out.npz", "so one may be no header"),
        ("dedup both.npz -o out.txt", "must end in one of .npz, .csv"),
        ("dedup both.npz -o both.npz", "would replace an input"),
        ("dedup none.npy -o out.npz", "holds no vectors"),
        ("dedup both.npz -o out.npz --min-similarity 0.9", "needs --metric cosine or ip"),
        ("dedup both.npz -o out.npz --metric cosine", "so give --min-similarity"),
        ("dedup both.npz -o out.npz --metric ip --max-distance 1", "--max-distance needs --metric l2"),
        ("dedup both.npz -o out.npz --metric cosine --min-similarity 95", "between -1 and 1"),
        ("dedup both.npz -o out.npz --metric ip --min-similarity nan", "must be a finite number"),
        ("dedup both.npz -o out.npz --max-distance -1", "at least 0"),
        ("search both.npz narrow.npy -o out.npz", "queries have 3 dimensions, but the base has 8"),
        ("search none.npy queries.npy -o out.npz", "none.npy: the file holds no vectors"),
        ("search both.npz both.npz -o both.npz", "would replace an input"),
        ("search both.npz both.npz -o out.txt", "must end in one of .npz, .csv, .parquet, .ivecs"),
        ("search both.npz both.npz -o a.h5 --hdf5-for vibe -k 10", "needs -k 100 or more"),
        ("search named.csv xy.csv -o out.ivecs --ids name", "ids that are text do not fit .ivecs; write one of .npz"),
        ("search named.csv xy.csv -o out.h5 --ids name", "take only row numbers"),
        ("search named.csv xy.csv -o out.csv --ids nam", "no array or column 'nam'; found 'name', 'x', 'y'"),
        ("search base.fvecs queries.npy -o out.csv --ids id", "no array or column 'id'"),
        ("search header.csv xy.csv -o out.csv", "header.csv: the file holds no vectors"),
        ("dedup . --format csv -o xy.csv", "would replace an input"),
        ("search both.npz both.npz -o out.npz -k 99999999999999", "allocate"),
    ],
)
def test_bad_input_gets_one_line_a_failing_status_and_no_output(capsys, command, cause):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(command.split()) == 1
    out, err = capsys.readouterr()
    assert cause in err
    assert (out, len(err.splitlines())) == ("", 1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_plotting_without_matplotlib_gives_the_install_command(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert main(["compare", "--plot", "a.png"]) == 1
    assert "pip install matplotlib" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["compare -k 0", "compare --queries -1", "compare --threads two", "search a b", ""])
def test_bad_usage_is_refused(command):
    with pytest.raises(SystemExit, match="2"):
        main(command.split())


@pytest.mark.slow
def test_compare_with_no_argument_runs_on_real_vectors_and_is_exact():
    assert main(["compare", "--csv", "a.csv"]) == 0
    ours = pd.read_csv("a.csv").iloc[0]
    assert (ours.backend, ours.missed) == ("adaptive", 0)
    assert ours.fraction_read < 0.5

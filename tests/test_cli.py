import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from faiss.contrib.vecs_io import fvecs_write, ivecs_read
from PIL import Image

from adaptive_index import __version__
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
    Path("yx.csv").write_text("y,x\n2,1\n")
    Path("empty.npy").touch()
    Path("notes.doc").write_text("hello")


def test_compare_prints_a_table_shows_progress_and_writes_its_files(capsys):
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
    assert capsys.readouterr().err.count("adaptive-index: warning: a.csv: left out the columns ['id']") == 1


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
        ("diagnose .", "Is a directory"),
        ("search both.npz narrow.npy -o out.npz", "queries have 3 dimensions, but the base has 8"),
        ("search none.npy queries.npy -o out.npz", "none.npy: the file holds no vectors"),
        ("search both.npz both.npz -o both.npz", "would replace an input"),
        ("search both.npz both.npz -o out.csv", "must end in one of .npz, .ivecs"),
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

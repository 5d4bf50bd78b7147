import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from faiss.contrib.vecs_io import fvecs_write, ivecs_read
from PIL import Image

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
    Path("empty.npy").touch()
    Path("notes.txt").write_text("hello")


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
        ("compare notes.txt", "notes.txt: unknown kind of file"),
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
        ("diagnose .", "Is a directory"),
        ("search both.npz narrow.npy -o out.npz", "queries have 3 dimensions, but the base has 8"),
        ("search none.npy queries.npy -o out.npz", "none.npy: the file holds no vectors"),
        ("search both.npz both.npz -o both.npz", "would replace an input"),
        ("search both.npz both.npz -o out.csv", "must end in .npz or .ivecs"),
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
    assert 'pip install ".[plot]"' in capsys.readouterr().err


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

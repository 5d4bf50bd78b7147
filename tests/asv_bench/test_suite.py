"""The suite's bookkeeping. `make bench-smoke` runs the benchmarks themselves."""

import re
import shlex
import subprocess
from contextlib import nullcontext
from pathlib import Path
from runpy import run_path

import numpy as np
import pytest

from adaptive_index.builtin.backends import adaptive_index_backends
from adaptive_index.builtin.orderings import adaptive_index_orderings

ASV_BENCH = Path(__file__).parents[2] / "asv_bench"


@pytest.fixture
def load_cases(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def load(**variables):
        for name, value in ({"BENCH_SMALLEST": "1"} | variables).items():
            monkeypatch.setenv(name, value)
        return run_path(ASV_BENCH / "benchmarks/cases.py")

    return load


def test_the_suite_names_every_built_in(load_cases):
    axes = load_cases()["AXES"]
    assert axes["backend"]["backend"] == list(adaptive_index_backends())
    assert axes["ordering"]["ordering"] == list(adaptive_index_orderings())


@pytest.mark.parametrize("name", [*(name for name in adaptive_index_orderings() if name != "adaptive"), "my-ordering"])
def test_only_one_ordering_brings_the_default_ordering_and_no_other_case(name):
    command = ["make", "--dry-run", "bench", "ORDERINGS=other,my-ordering", f"ONLY=time.*{name}"]
    printed = subprocess.run(command, cwd=ASV_BENCH.parent, capture_output=True, text=True, check=True).stdout
    words = shlex.split(next(line for line in printed.splitlines() if "--bench" in line))
    wanted = re.compile("|".join(words[i + 1] for i, word in enumerate(words) if word == "--bench"))
    assert wanted.search(f"search.Ordering.time_search({name!r}, None, 'clusters')")
    assert wanted.search("search.Ordering.time_search('adaptive', None, 'clusters')")
    assert wanted.search("build.Ordering.time_build('adaptive', 'pca', 'clusters')")
    assert not wanted.search("search.Ordering.track_coordinates_read('adaptive', None, 'clusters')")
    assert not wanted.search("search.Data.time_search('clusters', 'adaptive')")


def test_a_plugins_names_join_once_and_move_no_other(load_cases):
    cases = load_cases(BENCH_ORDERINGS="mine, adaptive other")
    assert cases["AXES"]["ordering"]["ordering"] == [*cases["ORDERINGS"], "mine", "other"]


@pytest.mark.parametrize("field", ["ordering", "backend"])
def test_an_absent_name_fails_in_the_working_tree_and_is_skipped_in_a_commit(load_cases, field):
    with pytest.raises(LookupError, match=f"no {field} 'absent'"):
        load_cases()["Case"](**{field: "absent"}).build()
    with pytest.raises(NotImplementedError):
        load_cases(ASV_ENV_DIR="env")["Case"](**{field: "absent"}).build()


def test_a_method_that_a_commit_lacks_is_skipped(load_cases):
    ours = load_cases(ASV_ENV_DIR="env")["ours"]
    assert callable(ours("AdaptiveFlatIndex.search"))
    assert ours("faiss.IndexIDMap").__module__.startswith("adaptive_index.")
    with pytest.raises(NotImplementedError, match=r"no AdaptiveFlatIndex\.absent"):
        ours("AdaptiveFlatIndex.absent")


def test_a_folder_of_sets_joins_at_full_size(load_cases, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no \.npz file"):
        load_cases(BENCH_DATA=str(tmp_path))
    np.savez(tmp_path / "gauss.npz", base=np.ones((50, 7), np.float32), queries=np.ones((3, 7), np.float32))
    cases = load_cases(BENCH_DATA=str(tmp_path))
    assert cases["AXES"]["data"]["data"][-2:] == ["gauss", "gauss.npz"]
    index = cases["Case"](data="gauss.npz", prepared=False).build()
    assert (index.ntotal, index.d) == (50, 7)


def test_the_gauss_recipe_keeps_its_queries_out_of_the_base():
    base, queries = run_path(ASV_BENCH / "make_sets.py")["gauss"]()
    assert (base.shape, queries.shape, base.dtype) == ((200_000, 128), (1000, 128), np.float32)
    assert not set(map(bytes, base[:, :2])) & set(map(bytes, queries[:, :2]))


def test_a_retrieval_recipe_asks_for_the_words_of_its_first_definitions(tmp_path):
    (tmp_path / "wordnet").mkdir()
    for part, line in {
        "noun": '01 05 n 02 sea_cow 0 manatee 0 000 | a slow swimmer; "the sea cow grazed"',
        "verb": "  1 The licence, which defines nothing",
        "adj": "02 00 s 01 afloat(p) 0 000 | on the water  ",
        "adv": "",
    }.items():
        (tmp_path / f"wordnet/data.{part}").write_text(line)
    e5 = run_path(ASV_BENCH / "make_sets.py")["e5"]
    e5.__globals__.update(unpacked=lambda _: nullcontext(tmp_path), encoded=lambda _, texts: np.array(texts))
    assert sorted(zip(*e5(), strict=True)) == [
        ("passage: a slow swimmer", "query: what is sea cow?"),
        ("passage: on the water", "query: what is afloat?"),
    ]


def test_only_the_largest_rendition_of_a_photograph_is_used(tmp_path):
    sizes = {
        "Kite/contents/small.jpg": 1,
        "Kite/contents/big.jpg": 5,
        "Elk.jpg": 2,
        "Elk_3840x2160.jpg": 6,
        "Sea.jpg": 3,
    }
    for name, size in sizes.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(bytes(size))
    chosen = run_path(ASV_BENCH / "make_sets.py")["largest_renditions"](tmp_path)
    assert [path.name for path in chosen] == ["big.jpg", "Elk_3840x2160.jpg", "Sea.jpg"]

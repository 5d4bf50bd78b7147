import math
import time

import faiss
import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info

from adaptive_index import hooks
from adaptive_index.harness import compare, comparison, datasets, report
from tests import oracle

BASE, QUERIES = datasets.load("clusters", n=1000, d=8, queries=40)


class Plain:
    """A backend for the tests to bend."""

    def __init__(self, d, metric):
        self.rows = None

    def train(self, x):
        pass

    def add(self, x):
        self.rows = x

    def search(self, x, k):
        return oracle.search(self.rows, x, k)


@pytest.fixture
def row_of(monkeypatch):
    def run(backend, base=BASE, queries=QUERIES, **options):
        monkeypatch.setattr(hooks, "backends", lambda: ["tested"])
        makers = {"tested": backend, "faiss-flat": faiss.IndexFlat}
        monkeypatch.setattr(hooks, "make_index", lambda name, d, metric: makers[name](d, metric))
        return compare(base, queries, backends="tested", **{"repeats": 1, **options}).iloc[0]

    return run


@pytest.fixture(scope="module")
def table():
    backends = ["adaptive", "sklearn-kd-tree", "faiss-hnsw"]
    return compare(BASE, QUERIES, k=np.int64(3), metric="cosine", backends=backends, orderings=["natural", "variance"])


def test_there_is_a_row_for_each_ordering_each_backend_and_the_baseline(table):
    assert list(zip(table.backend, table.ordering, table.approximate, strict=True)) == [
        ("adaptive", "natural", False),
        ("adaptive", "variance", False),
        ("sklearn-kd-tree", "", False),
        ("faiss-hnsw", "", True),
        ("faiss-flat", "", False),
    ]
    assert table.recall[:2].tolist() == [1, 1]
    assert (table.fraction_read[:2] > 0).all()
    assert "cannot serve METRIC_INNER_PRODUCT" in table.skipped[2]


@pytest.mark.parametrize("mode", ["single", "batch"])
def test_ratios_and_spreads_follow_from_the_times(table, mode):
    timed = table[table.skipped == ""]
    low, middle, high = (timed[f"{mode}_{name}"] for name in ("min_ms", "ms", "max_ms"))
    assert ((low > 0) & (low <= middle) & (middle <= high)).all()
    np.testing.assert_allclose(timed[f"{mode}_speedup"], middle.iloc[-1] / middle)


def test_preparing_pays_once_the_time_saved_covers_the_longer_build():
    ours = comparison._Contender("adaptive", "", None, record={"build_s": 2.5, "single_ms": 1, "batch_ms": 0.6})
    theirs = comparison._Contender("faiss-flat", "", None, record={"build_s": 0.5, "single_ms": 5, "batch_ms": 0.5})
    comparison._relate([ours, theirs])
    assert (ours.record["single_pays_after"], ours.record["batch_pays_after"]) == (500, math.inf)


def test_a_wrong_answer_is_counted_even_if_its_distances_look_right(row_of):
    class SkipsTheNearest(Plain):
        def search(self, x, k):
            distances, ids = super().search(x, k + 1)
            return distances[:, :k], ids[:, 1:]

    row = row_of(SkipsTheNearest, k=4)
    assert row.recall == 0.75
    assert row.missed == row.single_queries + row.batch_queries


def test_another_choice_among_ties_is_no_miss(row_of):
    class HighestIdFirst(Plain):
        def search(self, x, k):
            distances, ids = oracle.search(self.rows[::-1], x, k)
            return distances, len(self.rows) - 1 - ids

    assert row_of(HighestIdFirst, BASE.round()[:, :2], QUERIES.round()[:, :2]).recall == 1


def test_a_slow_backend_gets_fewer_queries_and_one_time_costs_are_not_build_time(row_of, monkeypatch):
    clock, compiled = [0.0], []
    monkeypatch.setattr("adaptive_index.harness.timing.perf_counter", lambda: clock[0] + time.perf_counter())

    class Slow(Plain):
        def prepare(self):
            clock[0] += 100 if compiled else 10_000
            compiled.append(True)

        def search(self, x, k):
            clock[0] += 100 * len(x)
            return super().search(x, k)

    row = row_of(Slow)
    assert (row.single_queries, row.batch_queries) == (4, 32)
    assert (row.build_s, row.single_ms, row.batch_ms) == pytest.approx((100, 100_000, 100_000), rel=0.05)


def test_a_one_time_cost_that_only_the_whole_batch_reaches_is_not_timed(row_of, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("adaptive_index.harness.timing.perf_counter", lambda: clock[0] + time.perf_counter())

    class CompilesLate(Plain):
        def search(self, x, k):
            if len(x) == len(QUERIES):
                clock[0] = 10_000
            return super().search(x, k)

    row = row_of(CompilesLate)
    assert row.batch_queries == len(QUERIES)
    assert row.batch_max_ms < 10_000


@pytest.mark.parametrize("threads", [1, 2])
def test_every_search_is_held_to_the_threads(row_of, threads):
    seen = set()

    class Watchful(Plain):
        def search(self, x, k):
            seen.update([faiss.omp_get_max_threads()], (pool["num_threads"] for pool in threadpool_info()))
            return super().search(x, k)

    row_of(Watchful, queries=QUERIES[:1], threads=threads)
    assert seen == {threads}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"backends": ["fais"]}, "unknown backend 'fais'.*faiss-flat"),
        ({"orderings": "best"}, "unknown ordering 'best'.*variance"),
        ({"k": 1001}, "only 1000 rows"),
        ({"threads": 0}, "threads must be at least 1"),
    ],
)
def test_bad_settings_get_their_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        compare(BASE, QUERIES, **options)


def test_the_text_says_what_the_table_holds_and_never_rounds_a_miss_away(table):
    table = table.assign(recall=1 - 1e-7, single_pays_after=1234, batch_pays_after=math.inf)
    table.loc[3, "batch_queries"] = 32
    text = " ".join(report.as_text(table).split())
    assert "1,000 rows of 8 dimensions, 40 queries, cosine, k = 3, 1 thread" in text
    assert text.count("99.99%") == 4
    assert "(natural) pays against faiss-flat: one at a time, after 1,234 queries; in a batch, never" in text
    assert "in a batch: 40; for the slower ones, faiss-hnsw* 32" in text
    assert "Skipped sklearn-kd-tree" in text


def test_names_stay_text_in_a_spreadsheet_and_in_a_picture(table, tmp_path):
    table = table.assign(ordering=r"=1+$\oops$")
    table.attrs["title"] = r"$\oops$.npy"
    report.write_csv(table, tmp_path / "out.csv")
    saved = pd.read_csv(tmp_path / "out.csv")
    assert set(saved.ordering) == {r"'=1+$\oops$"}
    np.testing.assert_allclose(saved.batch_ms, table.batch_ms)

    figure = report.blank_figure(tmp_path / "out.svg")
    report.draw(table, figure)
    figure.savefig(tmp_path / "out.svg")
    assert r"$\oops$.npy" in (tmp_path / "out.svg").read_text()

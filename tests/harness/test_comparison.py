import math
import platform
import time

import faiss
import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info

import adaptive_index as ai
from adaptive_index import hooks
from adaptive_index.harness import chart, compare, datasets, racing, report
from adaptive_index.harness.workload import load_workload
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
    ours, theirs = {"single_ms": 1, "batch_ms": 0.6}, {"single_ms": 5, "batch_ms": 0.5}
    racing.relate(
        [
            racing.Contender("adaptive", None, build_s=2.5, results=[racing.Result(record=ours)]),
            racing.Contender("faiss-flat", None, build_s=0.5, results=[racing.Result(record=theirs)]),
        ]
    )
    assert (ours["single_pays_after"], ours["batch_pays_after"]) == (500, math.inf)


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
        ({"rotation": "random"}, "rotation must be one of"),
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


@pytest.mark.parametrize("approximate", [False, True])
def test_names_stay_text_in_a_spreadsheet_and_in_a_picture(table, tmp_path, approximate):
    table = table.assign(approximate=table.approximate & approximate, ordering=r"=1+$\oops$")
    table.attrs["title"] = r"$\oops$.npy"
    report.write_csv(table, tmp_path / "out.csv")
    saved = pd.read_csv(tmp_path / "out.csv")
    assert set(saved.ordering) == {r"'=1+$\oops$"}
    np.testing.assert_allclose(saved.batch_ms, table.batch_ms)

    figure = chart.blank_figure(tmp_path / "out.svg")
    chart.draw(table, figure)
    figure.savefig(tmp_path / "out.svg")
    assert r"$\oops$.npy" in (tmp_path / "out.svg").read_text()


def test_each_row_records_the_conditions_of_the_run(table):
    for row in table.itertuples():
        assert (row.data, row.rows, row.d, row.metric, row.k, row.threads) == ("vectors", 1000, 8, "cosine", 3, 1)
        assert f"faiss {faiss.__version__}" in row.versions
        assert row.instruction_set.startswith(platform.machine())
        assert row.processor in report.as_text(table).replace("\n  ", " ")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="memory is measured only with glibc")
def test_memory_counts_what_an_index_keeps_in_python_or_cpp_and_not_what_its_build_borrowed(row_of):
    class Heavy(Plain):
        def prepare(self):
            borrowed = np.ones(10_000_000)
            self.small_arrays, self.native = [borrowed[:1000].copy() for _ in range(2500)], faiss.IndexFlatL2(1000)
            self.native.add(borrowed[:7_500_000].reshape(-1, 1000))

    assert row_of(Heavy).memory_mb == pytest.approx(20 + 30, abs=4)
    assert row_of(Plain).memory_mb < 4


class Tunable(Plain):
    """Finds as many of the true neighbours as its effort says."""

    approximate = True

    def efforts(self, k):
        def search(x, k, found):
            distances, ids = self.search(x, k)
            return distances, np.where(np.arange(k) < found, ids, -1)

        return {f"found={n}": lambda x, k, n=n: search(x, k, n) for n in (1, 2, k)}


@pytest.fixture
def swept(row_of):
    assert row_of(Tunable, k=4).effort == ""
    return compare(BASE, QUERIES, k=4, backends="tested", sweep=True, repeats=1)


def test_a_sweep_judges_each_level_of_effort_on_one_build(swept):
    assert list(zip(swept.backend, swept.effort, swept.recall, strict=True)) == [
        ("tested", "found=1", 0.25),
        ("tested", "found=2", 0.5),
        ("tested", "found=4", 1),
        ("faiss-flat", "", 1),
    ]
    assert swept.build_s[:3].nunique() == 1


def test_the_text_sets_the_fastest_level_with_high_recall_against_the_fastest_exact_index(swept):
    text = " ".join(report.as_text(swept.assign(single_ms=[1, 2, 4, 12], batch_ms=[1, 2, 4, 2])).split())
    assert "one at a time, tested (found=4)* has 3.0x the speed of faiss-flat" in text
    assert "in a batch, tested (found=4)* has 0.50x the speed of faiss-flat" in text
    assert "No approximate backend reached a recall of 99%" in report.as_text(swept.drop(2))


def test_a_sweep_is_drawn_as_a_curve_and_an_exact_index_as_a_point_at_recall_1(swept, tmp_path):
    figure = chart.blank_figure(tmp_path / "out.png")
    chart.draw(swept.assign(single_ms=[1, 2, 4, 10]), figure)
    axes = figure.axes[0]
    curve, point = axes.lines
    assert curve.get_xydata().tolist() == [[0.75, 1000], [0.5, 500], [0, 250]]
    assert point.get_xydata().tolist() == [[0, 100]]
    assert {tick.get_text(): tick.get_position()[0] for tick in axes.get_xticklabels()}["1"] == 0


class Watching:
    def fit(self, sample):
        self.correlation = abs(np.corrcoef(sample.T)[0, 1])

    def scores(self, queries):
        return np.ones(queries.shape[1])


def test_orderings_may_be_objects_or_classes_and_the_rotation_reaches_them():
    rows = np.random.default_rng(0).standard_normal((5000, 32))
    rows += 2 * rows[:, :1]
    first, second = Watching(), Watching()
    table = compare(rows, 8, backends=[], orderings=["variance", first, Watching], rotation=None, repeats=1)
    assert table.ordering.tolist() == ["variance", "Watching", "Watching 2", ""]
    assert (table.recall[:3] == 1).all()
    assert compare(rows, 8, backends=[], orderings=second, rotation="pca", repeats=1).rotation[0] == "pca"
    assert second.correlation < 0.2 < 0.8 < first.correlation


def test_lone_queries_show_what_an_ordering_gains():
    base, queries = datasets.load("clusters", n=8000, d=96, queries=10)
    table = compare(base, queries, backends=[], orderings=["adaptive", "natural"], rotation=None, repeats=1)
    index = ai.AdaptiveFlatIndex(96, rotation=None)
    index.add(base)
    index.prepare()
    alone = np.mean([index.explain(query[None], 10).fraction_read for query in queries])
    assert table.single_fraction_read[0] == pytest.approx(alone, rel=0.05)
    assert table.single_fraction_read[0] < table.single_fraction_read[1]


def test_the_text_says_whether_an_ordering_wins_or_loses_against_the_first(table):
    def verdict(single, batch):
        modes = (("single", single), ("batch", batch))
        times = {f"{mode}_{name}": [1, ms, 1, 1, 1] for mode, ms in modes for name in ("ms", "min_ms", "max_ms")}
        shares = {"single_fraction_read": [0.4, 0.3, 1, 1, 1], "fraction_read": 0.5}
        return " ".join(report.as_text(table.assign(**times, **shares)).split())

    text = verdict(0.5, 1.02)
    assert "variance against natural: one at a time it wins, at 2.00x the speed and reading 30.0% against 40.0%" in text
    assert "in a batch it ties" in text
    assert "one at a time it loses" in verdict(2, 1)


def test_a_first_call_covers_making_filling_and_searching_but_no_prepare(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("adaptive_index.harness.timing.perf_counter", lambda: clock[0])

    def contender(backend, cost):
        class Costly(Plain):
            def __init__(self):
                clock[0] += cost

            def add(self, x):
                clock[0] += 2 * cost
                super().add(x)

            def prepare(self):
                clock[0] += 1000

            def search(self, x, k):
                clock[0] += 5 * cost
                return super().search(x, k)

        return racing.Contender(backend, Costly, results=[racing.Result(answers={"batch": QUERIES})])

    ours, graph, theirs = contender("adaptive", 1), contender("faiss-hnsw", 1), contender("faiss-flat", 3)
    racing.time_first_calls([ours, graph, theirs], load_workload(BASE, QUERIES), 3, 2)
    record = ours.results[0].record
    assert (record["first_call_ms"], record["first_call_speedup"]) == (8000 / len(QUERIES), 3)
    np.testing.assert_array_equal(ours.results[0].answers["first_call"], oracle.search(BASE, QUERIES, 3)[1])
    assert not graph.results[0].record


def test_the_columns_of_earlier_releases_keep_their_places(table):
    assert [table.columns.get_loc(name) for name in ("recall", "memory_mb", "data", "k", "versions")] == [
        16,
        21,
        22,
        26,
        33,
    ]

"""The oracles here restate each method over a full matrix of distances, one row at a time."""

import tracemalloc
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import EditedNearestNeighbours, RepeatedEditedNearestNeighbours
from numpy.testing import assert_array_equal
from scipy import sparse, stats
from scipy.spatial.distance import cdist
from scipy.special import rel_entr
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

from adaptive_index.neighbors import (
    CNN,
    CRR,
    DROP1,
    DROP2,
    DROP3,
    DROP4,
    DROP5,
    ENN,
    FCNN,
    IB2,
    IB3,
    ICF,
    RNN,
    SNN,
    KNeighborsClassifier,
    batching,
)
from adaptive_index.neighbors.selection import associates, competence, condensing, ib3
from adaptive_index.neighbors.selection.cases import Cases


def neighbours(D, row, kept, k):
    return sorted((other for other in kept if other != row), key=lambda other: (D[row, other], other))[:k]


def correct(D, y, row, kept, k):
    voters = neighbours(D, row, kept, k)
    return bool(voters) and np.bincount(y[voters]).argmax() == y[row]


def enemy_distance(D, y, row, kept):
    return min((D[row, other] for other in kept if y[other] != y[row]), default=np.inf)


def coverage_sets(D, y, kept):
    enemy = {x: enemy_distance(D, y, x, kept) for x in kept}
    return {c: {x for x in kept if y[x] == y[c] and D[x, c] < enemy[x]} for c in kept}


def cnn(D, y, sweeps=np.inf):
    order = np.random.RandomState(0).permutation(len(y))
    kept, size = [order[0]], 0
    while size < len(kept) and sweeps:
        size, sweeps = len(kept), sweeps - 1
        for row in order:
            if row not in kept and not correct(D, y, row, kept, 1):
                kept.append(row)
    return kept


def nearest(D, row, kept):
    return min(kept, key=lambda other: (D[row, other], other))


def rnn(D, y):
    def right(kept):
        return {row for row in range(len(y)) if kept and y[nearest(D, row, kept)] == y[row]}

    kept = cnn(D, y)
    for row in list(kept):
        without = [other for other in kept if other != row]
        if right(kept) <= right(without):
            kept = without
    return kept


def fcnn(X, y):
    D, kept = cdist(X, X), []
    members = [np.flatnonzero(y == label) for label in np.unique(y)]
    added = [rows[cdist([X[rows].mean(axis=0)], X[rows]).argmin()] for rows in members]
    while added:
        kept += added
        cells = {p: [q for q in range(len(y)) if q not in kept and nearest(D, q, kept) == p] for p in kept}
        enemies = {p: [q for q in cells[p] if y[q] != y[p]] for p in kept}
        added = [nearest(D, p, enemies[p]) for p in kept if enemies[p]]
    return kept


def interval(outcomes, z):
    if not outcomes:
        return 0, 1
    p, n = np.mean(outcomes), len(outcomes)
    spread = z * np.sqrt(p * (1 - p) / n + z**2 / (4 * n**2))
    return [(p + z**2 / (2 * n) + sign * spread) / (1 + z**2 / n) for sign in (-1, 1)]


def ib3_twin(D, y):
    random, records, seen = np.random.RandomState(0), {}, []

    def frequency(row, z):
        return interval([label == y[row] for label in seen], z)

    def acceptable():
        return [row for row, record in records.items() if interval(record, 0.9)[0] > frequency(row, 0.9)[1]]

    for row in random.permutation(len(y)):
        seen.append(y[row])
        if records:
            judge = nearest(D, row, acceptable()) if acceptable() else sorted(records)[random.randint(len(records))]
            for other in [other for other in records if D[row, other] <= D[row, judge]]:
                records[other].append(y[other] == y[row])
                if interval(records[other], 0.7)[1] < frequency(other, 0.7)[0]:
                    del records[other]
            if y[judge] == y[row]:
                continue
        records[row] = []
    return acceptable()


def crr(D, y):
    covers = coverage_sets(D, y, range(len(y)))
    remaining, kept = sorted(covers, key=lambda c: len(covers[c])), []
    while remaining:
        kept.append(remaining[0])
        remaining = [x for x in remaining[1:] if x not in covers[kept[-1]]]
    return kept


def enn(D, y, kept=None, sizes=(3,)):
    kept = range(len(y)) if kept is None else kept
    return [row for row in kept if all(correct(D, y, row, kept, k) for k in sizes)]


def renn(D, y):
    kept = list(range(len(y)))
    while len(kept) > 3 and (edited := enn(D, y, kept)) != kept:
        kept = edited
    return kept


def icf(D, y):
    kept = renn(D, y)
    while True:
        covers = coverage_sets(D, y, kept)
        staying = [x for x in kept if sum(x in covers[c] for c in kept) <= len(covers[x])]
        if staying == kept:
            return kept
        kept = staying


def drop(D, y, kept, order, k=3, only_kept_count=False):
    for row in order:
        without = [other for other in kept if other != row]
        associates = [x for x in (kept if only_kept_count else range(len(y))) if row in neighbours(D, x, kept, k)]
        if sum(correct(D, y, x, without, k) - int(correct(D, y, x, kept, k)) for x in associates) >= 0:
            kept = without
    return list(kept)


def drop1(D, y, k=3):
    return drop(D, y, range(len(y)), range(len(y)), k, only_kept_count=True)


def drop2(D, y, k=3, kept=None):
    kept = range(len(y)) if kept is None else kept
    return drop(D, y, kept, sorted(kept, key=lambda row: -enemy_distance(D, y, row, kept)), k)


def drop3(D, y, k=3):
    return drop2(D, y, k, enn(D, y, sizes=(k,)))


def drop4(D, y, k=3):
    rows = range(len(y))
    return drop2(D, y, k, drop(D, y, rows, [row for row in rows if not correct(D, y, row, rows, k)], k))


def drop5(D, y, k=3):
    rows = range(len(y))
    kept = drop(D, y, rows, sorted(rows, key=lambda row: enemy_distance(D, y, row, rows)), k)
    while (fewer := drop2(D, y, k, kept)) != kept:
        kept = fewer
    return kept


DROPS = [(DROP1, drop1), (DROP2, drop2), (DROP3, drop3), (DROP4, drop4), (DROP5, drop5)]
METHODS = [
    pytest.param(CNN(random_state=0), cnn, id="CNN"),
    pytest.param(CRR(), crr, id="CRR"),
    pytest.param(ENN(), enn, id="ENN"),
    pytest.param(ENN(mode="repeated"), renn, id="repeated ENN"),
    pytest.param(ENN(4, mode="all-k"), lambda D, y: enn(D, y, sizes=(1, 2, 3, 4)), id="all-k ENN"),
    pytest.param(ICF(), icf, id="ICF"),
    pytest.param(IB2(random_state=0), lambda D, y: cnn(D, y, sweeps=1), id="IB2"),
    pytest.param(IB3(random_state=0), ib3_twin, id="IB3"),
    pytest.param(RNN(random_state=0), rnn, id="RNN"),
    *(pytest.param(selector(), method, id=selector.__name__) for selector, method in DROPS),
    pytest.param(DROP3(1), lambda D, y: drop3(D, y, 1), id="DROP3 with k = 1"),
]
SELECTORS = [
    *(selector(random_state=0) for selector in (CNN, RNN, IB2, IB3)),
    *(selector() for selector in (CRR, ENN, ICF, SNN, FCNN, DROP1, DROP2, DROP3, DROP4, DROP5)),
]


def noisy_classes(seed, n=70):
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 3, n)
    return rng.normal(size=(n, 3)) + 1.5 * np.eye(3)[y], y


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(condensing, "BLOCK", 16)
    monkeypatch.setattr(ib3, "BLOCK", 16)
    monkeypatch.setattr(associates, "SPARE", 2)
    monkeypatch.setattr(batching, "CELLS_AT_ONCE", 256)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(("selector", "method"), METHODS)
@pytest.mark.parametrize("case", ["distinct", "contradictory duplicates", "cosine", "kl", "sparse"])
def test_each_method_keeps_the_rows_that_its_definition_does(selector, method, case):
    X, y = noisy_classes(len(case))
    selector = clone(selector)
    if case == "contradictory duplicates":
        X = np.round(X / 1.5)
        assert len(np.unique(X, axis=0)) < len(np.unique(np.c_[X, y], axis=0))
    D = cdist(X, X)
    if case == "cosine":
        D, selector.metric = cdist(X, X, "cosine"), "cosine"
    if case == "kl":
        X = np.exp(X) / np.exp(X).sum(axis=1, keepdims=True)
        D, selector.metric = cdist(X, X, lambda a, b: rel_entr(a, b).sum()), "kl"
    selector.fit(sparse.csr_array(X) if case == "sparse" else X, y)
    assert selector.sample_indices_.tolist() == sorted(method(D, y))


@pytest.mark.parametrize(("selector", "method"), METHODS)
@pytest.mark.parametrize(
    ("X", "y"),
    [
        pytest.param(np.zeros((12, 2)), np.arange(12) % 2, id="all rows equal"),
        pytest.param(np.arange(12.0)[:, None], np.arange(12) % 2, id="every row outvoted"),
        pytest.param(np.arange(12.0)[:, None], (np.arange(12) == 5) * 1, id="one class survives"),
        pytest.param(np.array([[0], [1], [2], [50], [51], [52]]), np.arange(6) // 3, id="few rows"),
    ],
)
def test_degenerate_tables_end(selector, method, X, y):
    assert clone(selector).fit(X, y).sample_indices_.tolist() == sorted(method(cdist(X, X), y))


@pytest.mark.parametrize("rounded", [False, True], ids=["distinct", "contradictory duplicates"])
@pytest.mark.parametrize("seed", range(3))
def test_fcnn_keeps_the_rows_of_its_definition(seed, rounded):
    X, y = noisy_classes(seed)
    X = np.round(X / 1.5) if rounded else X
    assert FCNN().fit(X, y).sample_indices_.tolist() == sorted(fcnn(X, y))


@pytest.mark.parametrize("rounded", [False, True], ids=["distinct", "contradictory duplicates"])
@pytest.mark.parametrize("seed", range(4))
def test_snn_keeps_a_smallest_cover(seed, rounded):
    X, y = noisy_classes(seed, 30)
    X = np.round(X) if rounded else X
    covers = {row: covered | {row} for row, covered in coverage_sets(cdist(X, X), y, range(30)).items()}
    kept = SNN().fit(X, y).sample_indices_
    for label in range(3):
        members, chosen = set(np.flatnonzero(y == label)), kept[y[kept] == label]
        assert set().union(*map(covers.get, chosen)) == members
        assert not any(
            set().union(*map(covers.get, rows)) == members for rows in combinations(members, len(chosen) - 1)
        )


def test_snn_never_passes_off_an_unfinished_search(monkeypatch):
    monkeypatch.setattr(competence, "SNN_SECONDS", 0)
    with pytest.raises(TimeoutError, match="no smallest cover"):
        SNN().fit(*noisy_classes(0, 600))


@pytest.mark.parametrize(("selector", "rows", "limit"), [(SNN(), 2001, "1,000"), (IB3(), 50_001, "50,000")], ids=str)
def test_a_table_past_the_limit_is_refused_before_any_search(selector, rows, limit, monkeypatch):
    monkeypatch.setattr(type(selector), "_select", None)
    with pytest.raises(ValueError, match=f"at most {limit} rows"):
        selector.fit(np.zeros((rows, 1)), np.arange(rows) % 2)


def test_the_twins_interval_is_wilsons():
    expected = stats.binomtest(3, 10).proportion_ci(2 * stats.norm.cdf(0.9) - 1, "wilson")
    assert interval([True] * 3 + [False] * 7, 0.9) == pytest.approx(list(expected))


@pytest.mark.parametrize("selector", [IB3(random_state=0), DROP3(), DROP4(), DROP5()], ids=str)
def test_noise_filters_keep_fewer_flipped_labels_than_ib2(selector):
    rng = np.random.default_rng(0)
    X, flipped = rng.random((1500, 2)), rng.random(1500) < 0.1
    y = (X[:, 0] > 0.5) ^ flipped
    filtered, unfiltered = (each.fit(X, y).sample_indices_ for each in (selector, IB2(random_state=0)))
    assert flipped[filtered].sum() < flipped[unfiltered].sum() / 5
    assert KNeighborsClassifier(3).fit(X[filtered], y[filtered]).score(X, y ^ flipped) > 0.9


@pytest.mark.parametrize("selector", [DROP2(), DROP4(), DROP5()], ids=str)
def test_dropping_never_lowers_the_leave_one_out_accuracy(selector):
    X, y = noisy_classes(3, 150)
    D, kept = cdist(X, X), selector.fit(X, y).sample_indices_
    before, after = (sum(correct(D, y, row, voters, 3) for row in range(150)) for voters in (range(150), kept))
    assert len(kept) < 75
    assert after >= before


def test_rnn_and_snn_keep_less_than_the_methods_that_they_improve():
    X, y = noisy_classes(4, 600)
    assert set(RNN(random_state=0).fit(X, y).sample_indices_) < set(CNN(random_state=0).fit(X, y).sample_indices_)
    assert len(SNN().fit(X, y).sample_indices_) < len(CRR().fit(X, y).sample_indices_)


@pytest.mark.parametrize("selector", SELECTORS, ids=str)
@pytest.mark.parametrize("metric", ["cosine", "mixed", "dtw", "sax", "sfa", "canberra"])
def test_each_selector_takes_each_kind_of_measure_and_zero_rows(selector, metric):
    rng = np.random.default_rng(0)
    y = np.arange(60) % 2
    X = rng.normal(size=(60, 4)) / 3 + np.array([[1, 1, -1, -1], [-1, -1, 1, 1]])[y]
    X[[7, 20]] = 0
    rows, labels = clone(selector).set_params(metric=metric).fit_resample(X, y)
    assert len(labels) < len(y)
    assert KNeighborsClassifier(1, metric=metric).fit(rows, labels).score(X, y) > 0.9


@pytest.mark.parametrize("selector", [CNN(random_state=1), RNN(random_state=1), FCNN(), CRR(), SNN()], ids=str)
def test_condensed_rows_classify_every_training_row(selector):
    X, y = noisy_classes(0, 1500)
    rows, labels = selector.fit_resample(X, y)
    assert len(rows) < len(X)
    assert KNeighborsClassifier(1).fit(rows, labels).score(X, y) == 1


@pytest.mark.parametrize(
    ("mode", "peer", "size"),
    [("plain", EditedNearestNeighbours, 549), ("repeated", RepeatedEditedNearestNeighbours, 546)],
)
def test_enn_agrees_with_imbalanced_learn(mode, peer, size):
    X, y = load_breast_cancer(return_X_y=True)
    peer = peer(sampling_strategy="all", kind_sel="mode")
    peer.fit_resample(scale(X), y)
    assert_array_equal(ENN(mode=mode).fit(scale(X), y).sample_indices_, np.sort(peer.sample_indices_))
    assert len(peer.sample_indices_) == size


@pytest.mark.parametrize("selector", SELECTORS, ids=str)
def test_containers_come_back_as_they_went_in(selector):
    X, y = noisy_classes(1)
    kept = clone(selector).fit(X, y).sample_indices_
    frame = pd.DataFrame(X, columns=list("abc"), index=np.arange(70) + 100)
    labels = pd.Series(np.array(list("pqr"))[y], frame.index, "category", "kind")
    rows, kept_labels = selector.fit_resample(frame, labels)
    pd.testing.assert_frame_equal(rows, frame.iloc[kept])
    pd.testing.assert_series_equal(kept_labels, labels.iloc[kept])
    assert selector.fit_resample(X.tolist(), y.tolist()) == (X[kept].tolist(), y[kept].tolist())
    assert_array_equal(selector.fit_resample(sparse.coo_matrix(X), y)[0].toarray(), X[kept])


@pytest.mark.parametrize("selector", SELECTORS, ids=str)
def test_a_selector_is_a_step_of_an_imbalanced_learn_pipeline(selector):
    X, y = noisy_classes(2)
    expected = KNeighborsClassifier(1).fit(*clone(selector).fit_resample(X, y)).predict(X)
    assert_array_equal(make_pipeline(selector, KNeighborsClassifier(1)).fit(X, y).predict(X), expected)


def test_memory_stays_linear_where_every_row_covers_its_whole_class(monkeypatch):
    monkeypatch.setattr(batching, "CELLS_AT_ONCE", 1 << 16)
    y = np.arange(10_000) % 2
    X = np.random.default_rng(0).random((10_000, 2)) + 100 * y[:, None]
    CRR().fit(X[:500], y[:500])
    tracemalloc.start()
    kept = CRR(n_jobs=1).fit(X, y).sample_indices_
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert kept.tolist() == [0, 1]
    assert peak < 10_000**2 / 4


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("k", [1, 2, 3])
@pytest.mark.parametrize(("selector", "method"), DROPS)
def test_dropping_keeps_the_rows_of_its_definition_where_classes_lie_apart(selector, method, k):
    rng = np.random.default_rng(k)
    y = rng.integers(0, 3, 80)
    X = rng.integers(0, 5, (80, 2)) + np.array([[0, 0], [4, 3], [40, 0]])[y]
    assert selector(k).fit(X, y).sample_indices_.tolist() == method(cdist(X, X), y, k)


@pytest.mark.parametrize("selector", [DROP1(), DROP2(), DROP3()], ids=str)
def test_dropping_searches_for_each_row_only_a_few_times_where_classes_lie_apart(selector, monkeypatch):
    asked, nearest_others = [], Cases.nearest_others

    def counted(cases, asking, among, k):
        asked.append(len(asking))
        return nearest_others(cases, asking, among, k)

    monkeypatch.setattr(Cases, "nearest_others", counted)
    y = np.arange(3000) % 2
    selector.fit(np.random.default_rng(0).random((3000, 2)) + 100 * y[:, None], y)
    assert sum(asked) < 4 * len(y)


@pytest.mark.parametrize(
    ("selector", "y", "message"),
    [
        (CNN(), [1, 1, 1, 1], "two classes"),
        (CRR(), [0.1, 0.2, 0.3, 0.4], "continuous"),
        (CRR(), [0, 1], "inconsistent numbers"),
        (CRR(metric="precomputed"), [0, 0, 1, 1], "precomputed"),
        (ENN(mode="twice"), [0, 0, 1, 1], "mode"),
        (ICF(0), [0, 0, 1, 1], "n_neighbors"),
        (DROP3(4), [0, 0, 1, 1], "more than 4 rows"),
    ],
)
def test_bad_input_is_named(selector, y, message):
    with pytest.raises(ValueError, match=message):
        selector.fit_resample(np.eye(4), y)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("selector", SELECTORS, ids=str)
def test_ties_that_scikit_learn_breaks_differently_in_each_search_do_no_harm(selector):
    words = np.random.default_rng(10).random((300, 10)) < 0.25
    X, y = sparse.csr_array(words * 1.0), words[:, 0] * 1
    rows, labels = selector.fit_resample(X, y)
    assert len(labels) < len(y)
    assert KNeighborsClassifier(1).fit(rows, labels).score(X, y) > 0.8

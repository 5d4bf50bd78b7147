"""The oracles here restate each method over a full matrix of distances, one row at a time."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import EditedNearestNeighbours, RepeatedEditedNearestNeighbours
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import rel_entr
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

from adaptive_index.neighbors import CNN, CRR, DROP3, ENN, ICF, KNeighborsClassifier, condensing, dropping, search
from adaptive_index.neighbors.cases import Cases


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


def cnn(D, y):
    order = np.random.RandomState(0).permutation(len(y))
    kept, size = [order[0]], 0
    while size < len(kept):
        size = len(kept)
        for row in order:
            if row not in kept and not correct(D, y, row, kept, 1):
                kept.append(row)
    return kept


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
    kept = enn(D, y)
    while True:
        covers = coverage_sets(D, y, kept)
        staying = [x for x in kept if sum(x in covers[c] for c in kept) <= len(covers[x])]
        if staying == kept:
            return kept
        kept = staying


def drop3(D, y, k=3):
    kept = enn(D, y, sizes=(k,))
    for row in sorted(kept, key=lambda row: -enemy_distance(D, y, row, kept)):
        without = [other for other in kept if other != row]
        associates = [x for x in range(len(y)) if row in neighbours(D, x, kept, k)]
        if sum(correct(D, y, x, without, k) - int(correct(D, y, x, kept, k)) for x in associates) >= 0:
            kept = without
    return kept


METHODS = [
    pytest.param(CNN(random_state=0), cnn, id="CNN"),
    pytest.param(CRR(), crr, id="CRR"),
    pytest.param(ENN(), enn, id="ENN"),
    pytest.param(ENN(mode="repeated"), renn, id="repeated ENN"),
    pytest.param(ENN(4, mode="all-k"), lambda D, y: enn(D, y, sizes=(1, 2, 3, 4)), id="all-k ENN"),
    pytest.param(ICF(), icf, id="ICF"),
    pytest.param(DROP3(), drop3, id="DROP3"),
    pytest.param(DROP3(1), lambda D, y: drop3(D, y, 1), id="DROP3 with k = 1"),
]
SELECTORS = [CNN(random_state=0), CRR(), ENN(), ICF(), DROP3()]


def noisy_classes(seed, n=70):
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 3, n)
    return rng.normal(size=(n, 3)) + 1.5 * np.eye(3)[y], y


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(condensing, "BLOCK", 16)
    monkeypatch.setattr(dropping, "SPARE", 2)
    monkeypatch.setattr(search, "CELLS_AT_ONCE", 256)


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


@pytest.mark.parametrize("selector", [CNN(random_state=1), CRR()], ids=str)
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
    monkeypatch.setattr(search, "CELLS_AT_ONCE", 1 << 16)
    y = np.arange(5000) % 2
    X = np.random.default_rng(0).random((5000, 2)) + 100 * y[:, None]
    CRR().fit(X[:500], y[:500])
    tracemalloc.start()
    kept = CRR().fit(X, y).sample_indices_
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert kept.tolist() == [0, 1]
    assert peak < 5000 * 5000 / 2


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("k", [1, 2, 3])
def test_drop3_keeps_the_rows_of_its_definition_where_classes_lie_apart(k):
    rng = np.random.default_rng(k)
    y = rng.integers(0, 3, 80)
    X = rng.integers(0, 5, (80, 2)) + np.array([[0, 0], [4, 3], [40, 0]])[y]
    assert DROP3(k).fit(X, y).sample_indices_.tolist() == drop3(cdist(X, X), y, k)


def test_drop3_searches_for_each_row_only_a_few_times_where_classes_lie_apart(monkeypatch):
    asked, nearest_others = [], Cases.nearest_others

    def counted(cases, asking, among, k):
        asked.append(len(asking))
        return nearest_others(cases, asking, among, k)

    monkeypatch.setattr(Cases, "nearest_others", counted)
    y = np.arange(3000) % 2
    DROP3().fit(np.random.default_rng(0).random((3000, 2)) + 100 * y[:, None], y)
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
    words = np.random.default_rng(0).random((300, 10)) < 0.25
    X, y = sparse.csr_array(words * 1.0), words[:, 0] * 1
    rows, labels = selector.fit_resample(X, y)
    assert len(labels) < len(y)
    assert KNeighborsClassifier(1).fit(rows, labels).score(X, y) > 0.8

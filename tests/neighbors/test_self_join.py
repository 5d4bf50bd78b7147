"""Where the queries are the fitted rows, the engine scores each pair once, and the answer is that of any queries."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import adaptive_index.neighbors as ours
from adaptive_index.engine import Engine
from adaptive_index.neighbors.estimators import queries as queries_module

rng = np.random.default_rng(0)
TABLES = {
    "distinct": rng.random((90, 19)) + 0.1,
    "float32": rng.random((90, 19), np.float32) + np.float32(0.1),
    "many copies": rng.integers(1, 3, (90, 3)),
    "zero rows": rng.integers(0, 2, (90, 3)),
    "all equal": np.ones((9, 2)),
}
MEASURES = [
    *({"metric": name} for name in ("euclidean", "sqeuclidean", "manhattan", "chebyshev", "cosine", "mixed", "chi2")),
    {"p": 3},
    {"metric_params": {"p": 1.5}},
]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(queries_module, "RADIUS_QUERIES_AT_ONCE", 40)
    monkeypatch.setattr(queries_module, "COMPARED_AT_ONCE", 40)


def answers(model, table):
    count, found = len(table), []
    radius = np.median(model.kneighbors(table[:5], count // 3)[0][:, -1])
    for queries in (None, table):
        for k in (1, 4, count - (queries is None)):
            found += model.kneighbors(queries, k)
        for size, is_sorted in ((0, False), (radius, False), (radius, True), (np.inf, False)):
            graph = model.radius_neighbors_graph(queries, size, "distance", is_sorted)
            found += graph.indptr, graph.indices, graph.data
    return found


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize("options", MEASURES, ids=str)
def test_the_answers_are_those_of_a_plain_search(options, table, monkeypatch):
    model = ours.NearestNeighbors(**options).fit(table)
    joined = answers(model, table)
    monkeypatch.setattr(queries_module, "self_joining", lambda search: None)
    for found, expected in zip(joined, answers(model, table), strict=True):
        assert_array_equal(found, expected, strict=True)


GRAPHS = {
    "kneighbors": ("search_self", lambda X, **measure: ours.NearestNeighbors(**measure).fit(X).kneighbors()),
    "rows again": ("search_self", lambda X, **measure: ours.NearestNeighbors(**measure).fit(X).kneighbors(X.tolist())),
    "graph": ("search_self", lambda X, **measure: ours.kneighbors_graph(X, 3, include_self=True, **measure)),
    "transformer": ("search_self", lambda X, **measure: ours.KNeighborsTransformer(**measure).fit_transform(X)),
    "outliers": ("search_self", lambda X, **measure: ours.LocalOutlierFactor(**measure).fit(X)),
    "radius graph": ("pairs", lambda X, **measure: ours.radius_neighbors_graph(X, 0.1, **measure)),
    "radius transformer": ("pairs", lambda X, **measure: ours.RadiusNeighborsTransformer(**measure).fit_transform(X)),
}


@pytest.mark.parametrize(("method", "build"), GRAPHS.values(), ids=GRAPHS)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_a_graph_is_one_call_of_the_engine(method, build, metric, monkeypatch):
    calls, original = [], getattr(Engine, method)
    monkeypatch.setattr(Engine, method, lambda *arguments: calls.append(1) or original(*arguments))
    build(TABLES["distinct"], metric=metric)
    assert len(calls) == 1


def test_queries_that_differ_from_the_rows_only_at_the_end_are_searched_for():
    table = TABLES["distinct"]
    model, queries = ours.NearestNeighbors(n_neighbors=1).fit(table), table.copy()
    queries[-1] = table[0]
    assert model.kneighbors(queries)[1][-1] == 0
    queries[-1] = np.nan
    with pytest.raises(ValueError, match="Row 89"):
        model.kneighbors(queries)


def test_distances_that_overflow_are_still_refused():
    model = ours.NearestNeighbors(n_neighbors=1).fit([[0], [1], [1e200]])
    assert model.kneighbors([[0], [1], [1e200]])[1].ravel().tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="query 2 overflow"):
        model.kneighbors()

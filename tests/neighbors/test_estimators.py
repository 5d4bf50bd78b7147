import inspect
import io
import os
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
import sklearn.neighbors as theirs
from imblearn.under_sampling import CondensedNearestNeighbour, OneSidedSelection
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.cluster import DBSCAN
from sklearn.datasets import load_sample_image, load_wine, make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.manifold import TSNE, Isomap, trustworthiness
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks
from threadpoolctl import threadpool_limits

import adaptive_index.neighbors as ours
from adaptive_index.engine import Engine
from adaptive_index.neighbors.estimators import queries as queries_module
from adaptive_index.neighbors.measures import search as search_module
from tests import oracle

NAMES = [
    "NearestNeighbors",
    "LocalOutlierFactor",
    *(f"{kind}Neighbors{job}" for kind in ("K", "Radius") for job in ("Classifier", "Regressor", "Transformer")),
]

rng = np.random.default_rng(0)
X, QUERIES = rng.normal(size=(120, 5)), rng.normal(size=(30, 5))
LABELS, TARGETS = rng.integers(0, 3, (120, 2)), rng.normal(size=(120, 2))


@pytest.mark.filterwarnings("ignore:Precomputed sparse input was not sorted")
@pytest.mark.filterwarnings("ignore:n_neighbors .* is greater than", "ignore:One or more samples have no neighbors")
@parametrize_with_checks(
    [
        *(getattr(ours, name)() for name in NAMES),
        ours.KNeighborsClassifier(metric="precomputed"),
        ours.KNeighborsRegressor(metric="precomputed"),
        ours.LocalOutlierFactor(novelty=True),
    ],
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", NAMES)
def test_arguments_and_fitted_attributes_are_the_twins(name):
    mine, twin = getattr(ours, name)().fit(X, LABELS[:, 0]), getattr(theirs, name)().fit(X, LABELS[:, 0])
    assert twin.get_params().items() <= mine.get_params().items()
    for attribute in [key for key in vars(twin) if key.endswith("_")]:
        expected = getattr(twin, attribute)
        compare = assert_allclose if np.asarray(expected).dtype.kind == "f" else assert_array_equal
        compare(getattr(mine, attribute), expected)
    assert isinstance(mine, type(twin))
    check_dataframe_column_names_consistency(name, getattr(ours, name)())


@pytest.mark.filterwarnings("ignore:A column-vector y")
@pytest.mark.parametrize("outputs", [0, slice(1), slice(2)], ids=["vector", "column", "two outputs"])
@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith(("Classifier", "Regressor"))])
def test_the_private_targets_that_other_libraries_read_are_the_twins(name, outputs):
    y = (TARGETS if name.endswith("Regressor") else LABELS + 5)[:, outputs]
    assert not hasattr(getattr(ours, name)(), "_y")
    assert_array_equal(*(getattr(module, name)().fit(X, y)._y for module in (ours, theirs)), strict=True)


def test_no_name_of_scikit_learns_module_is_missing():
    assert set(theirs.__all__) <= set(ours.__all__) <= set(vars(ours))


@pytest.mark.parametrize("name", [name for name in ours.__all__ if name in NAMES or name not in theirs.__all__])
def test_help_describes_every_argument(name):
    documented = getattr(ours, name)
    for argument in inspect.signature(documented).parameters:
        assert f"\n    {argument}: " in inspect.getdoc(documented)


@pytest.mark.parametrize("name", NAMES)
def test_every_estimator_searches_with_the_engine(name, monkeypatch):
    for method in ("search", "range_search", "search_self"):
        monkeypatch.setattr(Engine, method, refuse_to_search)
    model = getattr(ours, name)()
    ask = next(method for method in ("predict", "transform", "kneighbors") if hasattr(model, method))
    with pytest.raises(InterruptedError):
        getattr(model.fit(X, LABELS[:, 0]), ask)(QUERIES)


def refuse_to_search(*args):
    raise InterruptedError


HOLDERS = {
    "KDTree": theirs.KDTree,
    "BallTree": theirs.BallTree,
    "scikit-learn's": theirs.NearestNeighbors().fit,
    "ours": ours.NearestNeighbors().fit,
    "outliers": ours.LocalOutlierFactor().fit,
    "cosine": ours.NearestNeighbors(metric="cosine").fit,
    "cosine outliers": ours.LocalOutlierFactor(metric="cosine").fit,
    "unpickled cosine": lambda rows: pickle.loads(pickle.dumps(ours.NearestNeighbors(metric="cosine").fit(rows))),
}


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("rows", [X.astype(np.float32), X.round()], ids=["float32", "ties and zero rows"])
def test_fit_takes_the_rows_of_a_tree_or_an_estimator(holder, metric, rows):
    expected = ours.NearestNeighbors(metric=metric).fit(rows).kneighbors(QUERIES.round())
    assert_array_equal(ours.NearestNeighbors(metric=metric).fit(holder(rows)).kneighbors(QUERIES.round()), expected)


@pytest.mark.parametrize("scale", [1, 1e-100, 1e100])
@pytest.mark.parametrize("module", [ours, theirs])
@pytest.mark.parametrize("holder", ["outliers", "cosine"])
def test_float64_rows_come_back_from_an_estimator(holder, module, scale):
    found = module.NearestNeighbors().fit(HOLDERS[holder](X * scale)).kneighbors(QUERIES * scale)
    assert_allclose(found, ours.NearestNeighbors().fit(X * scale).kneighbors(QUERIES * scale), rtol=1e-12)


@pytest.mark.parametrize("holder", [ours.NearestNeighbors, ours.LocalOutlierFactor])
@pytest.mark.parametrize(
    "options",
    [{"metric": name} for name in ("cosine", "correlation", "spearman", "mixed")]
    + [{"metric_params": {"w": np.arange(5)}}],
    ids=str,
)
def test_fit_takes_any_estimator_that_has_its_own_metric(holder, options):
    expected = ours.NearestNeighbors(**options).fit(X).kneighbors(QUERIES)
    assert_array_equal(ours.NearestNeighbors(**options).fit(holder(**options).fit(X)).kneighbors(QUERIES), expected)


def test_fit_takes_the_sparse_rows_of_a_fitted_outlier_detector():
    rows = sparse.csr_array(X.astype(np.float32))
    expected = ours.NearestNeighbors().fit(rows).kneighbors()
    assert_array_equal(ours.NearestNeighbors().fit(ours.LocalOutlierFactor().fit(rows)).kneighbors(), expected)


def test_the_fitted_rows_of_one_estimator_are_ordinary_queries_of_another():
    model, other = (ours.NearestNeighbors(metric="cosine").fit(rows) for rows in (X, QUERIES))
    assert_allclose(model.kneighbors(other._fit_X), model.kneighbors(QUERIES))


def test_scikit_learn_gets_the_fitted_rows_and_never_their_encoded_form():
    mine = ours.NearestNeighbors().fit(X)
    assert_allclose(theirs.NearestNeighbors().fit(mine).kneighbors(QUERIES), mine.kneighbors(QUERIES))
    weighted = ours.NearestNeighbors(metric_params={"w": np.arange(5)}).fit(X)
    for other in (ours.NearestNeighbors(), ours.NearestNeighbors(metric_params={"w": np.arange(1, 6)})):
        with pytest.raises(TypeError, match="Pass the rows themselves"):
            other.fit(weighted)


def assert_same_graph(mine, twin):
    assert type(mine) is type(twin)
    assert mine.shape == twin.shape
    assert_array_equal(mine.indptr, twin.indptr)
    assert_array_equal(mine.indices, twin.indices)
    assert_allclose(mine.data, twin.data, atol=1e-7)


def taxicab(a, b):
    return np.abs(a - b).sum()


@pytest.mark.parametrize("queries", [QUERIES, None], ids=["queries", "own rows"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"p": 1},
        {"p": 3, "n_jobs": 2},
        {"p": np.inf},
        {"p": None, "metric_params": {"p": 1.5, "w": [1, 2, 0, 0.5, 3]}},
        {"metric": "cosine", "radius": 0.2},
        {"metric": "canberra", "radius": 2.5},
        {"metric": "seuclidean", "metric_params": {"V": np.arange(1.0, 6)}},
        pytest.param({"metric": taxicab, "algorithm": "brute"}, id="callable"),
    ],
    ids=str,
)
def test_queries_and_graphs_are_the_twins(options, queries):
    mine, twin = (module.NearestNeighbors(**{"radius": 1.8, **options}).fit(X) for module in (ours, theirs))
    assert mine.effective_metric_ == twin.effective_metric_
    assert_array_equal(mine.kneighbors(queries, 7, False), twin.kneighbors(queries, 7, False))
    for mode in ("connectivity", "distance"):
        assert_same_graph(mine.kneighbors_graph(queries, mode=mode), twin.kneighbors_graph(queries, mode=mode))
    assert_same_graph(*(model.radius_neighbors_graph(queries, None, "distance", True) for model in (mine, twin)))
    assert_same_graph(*(model.radius_neighbors_graph(queries).sorted_indices() for model in (mine, twin)))
    found, expected = (model.radius_neighbors(queries, sort_results=True) for model in (mine, twin))
    assert sum(map(len, expected[1])) > 0
    assert_array_equal([len(ids) for ids in found[1]], [len(ids) for ids in expected[1]])
    assert_allclose(np.concatenate(found[0]), np.concatenate(expected[0]))


def test_each_query_may_have_its_own_radius():
    radii = np.linspace(2.5, 0, len(QUERIES))
    found = ours.NearestNeighbors().fit(X).radius_neighbors(QUERIES, radii, return_distance=False)
    assert found.shape == radii.shape
    for query, radius, ids in zip(QUERIES, radii, found, strict=True):
        assert_array_equal(ids, np.flatnonzero(np.sqrt(oracle.scores(X, query)) <= radius))


@pytest.mark.parametrize("options", [{}, {"p": 1}, {"p": 3}, {"p": np.inf}, {"metric": "cosine"}], ids=str)
def test_a_radius_includes_its_boundary_and_nothing_beyond(options):
    model = ours.NearestNeighbors(**options).fit(X)
    distances, ids = model.kneighbors(QUERIES[:1], 40)
    for rank, distance in enumerate(distances[0]):
        assert set(model.radius_neighbors(QUERIES[:1], distance)[1][0]) == set(ids[0, : rank + 1])
        assert set(model.radius_neighbors(QUERIES[:1], distance * (1 - 1e-15))[1][0]) == set(ids[0, :rank])


@pytest.mark.parametrize(
    ("row", "p", "radius", "inside"),
    [
        ([1, 1, 1], 2, np.sqrt(3), True),
        ([1, 1, 1], 2, np.nextafter(np.sqrt(3), 0), False),
        ([5, 0, 0], 5, 5, True),
        ([0, 0, 0], 2, 0, True),
        ([1e-150, 0, 0], 2, 0, False),
        ([1e150, 0, 0], 2, np.inf, True),
    ],
)
def test_radius_edge_cases(row, p, radius, inside):
    assert len(ours.NearestNeighbors(p=p).fit([row]).radius_neighbors([[0, 0, 0]], radius)[1][0]) == inside


def test_float64_rows_far_from_the_origin_are_exact():
    ladder = np.full((4, 20), 1.7e9)
    ladder[:, 0] += [3, 2, 1, 0]
    distances, ids = ours.NearestNeighbors(n_neighbors=4).fit(ladder).kneighbors(ladder[3:])
    assert ids.tolist() == [[3, 2, 1, 0]]
    assert distances.tolist() == [[0, 1, 2, 3]]


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, np.float32, ">f8", object])
def test_ties_go_to_the_lowest_id_for_any_type_and_algorithm(dtype, algorithm):
    rows = np.random.default_rng(1).integers(0, 2, (2000, 4))
    model = ours.NearestNeighbors(algorithm=algorithm).fit(np.asfortranarray(rows.astype(dtype)))
    scores, ids = oracle.nearest(rows, rows[:20], 150)
    assert_array_equal(model.kneighbors(rows[:20].astype(dtype), 150), (np.sqrt(scores), ids))


def test_large_integers_keep_their_digits():
    rows = np.array([[2**30], [2**30 + 1]], np.int32)
    assert ours.NearestNeighbors(n_neighbors=1).fit(rows).kneighbors(rows[1:])[1].item() == 1


def test_a_row_among_many_duplicates_gets_the_lowest_others():
    ids = ours.NearestNeighbors(n_neighbors=2).fit(np.zeros((5, 1))).kneighbors(return_distance=False)
    assert ids.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]]


def test_a_search_large_enough_to_prune_is_exact():
    generator = np.random.default_rng(2)
    rows = 1e6 + generator.normal(size=(20_000, 24)) * 0.6 ** np.arange(24)
    model = ours.NearestNeighbors().fit(rows)
    model._search._engine.prepare(model._rows, 1)
    assert model._search._engine.explain(model._rows, rows[:20], 5, 1).path == "pruned"
    scores, expected = oracle.nearest(rows, rows[::1000], 5)
    assert_array_equal(model.kneighbors(rows[::1000]), (np.sqrt(scores), expected))


@pytest.mark.parametrize("weights", ["uniform", None, "distance", lambda d: 1 / (1 + d)])
@pytest.mark.parametrize("outputs", [0, slice(None)], ids=["one output", "two outputs"])
@pytest.mark.parametrize("queries", [np.vstack([QUERIES, X[:3]]), None], ids=["queries", "own rows"])
def test_predictions_are_the_twins(weights, outputs, queries):
    labels = np.array(["ant", "bee", "cat"])[LABELS[:, outputs]]
    mine, twin = (module.KNeighborsClassifier(4, weights=weights).fit(X, labels) for module in (ours, theirs))
    assert_array_equal(mine.predict(queries), twin.predict(queries))
    assert_allclose(mine.predict_proba(queries), twin.predict_proba(queries))
    targets = TARGETS[:, outputs]
    mine, twin = (module.KNeighborsRegressor(4, weights=weights).fit(X, targets) for module in (ours, theirs))
    assert_allclose(mine.predict(queries), twin.predict(queries), strict=True)
    assert mine.score(None, targets) == pytest.approx(twin.score(None, targets))


@pytest.mark.filterwarnings("ignore:One or more samples have no neighbors", "ignore:Outlier label")
@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: 1 / (1 + d)])
@pytest.mark.parametrize("outputs", [0, slice(None)], ids=["one output", "two outputs"])
@pytest.mark.parametrize("queries", [np.vstack([QUERIES, X[:3], X[:1] + 50]), None], ids=["queries", "own rows"])
def test_radius_predictions_are_the_twins(weights, outputs, queries):
    for outlier_label in ("most_frequent", 7):
        mine, twin = (
            module.RadiusNeighborsClassifier(1.5, weights=weights, outlier_label=outlier_label).fit(
                X, LABELS[:, outputs]
            )
            for module in (ours, theirs)
        )
        assert_array_equal(mine.predict(queries), twin.predict(queries), strict=True)
        assert_allclose(mine.predict_proba(queries), twin.predict_proba(queries))
    mine, twin = (
        module.RadiusNeighborsRegressor(1.5, weights=weights).fit(X, TARGETS[:, outputs]) for module in (ours, theirs)
    )
    assert_allclose(mine.predict(queries), twin.predict(queries), strict=True)


def test_an_empty_radius_is_an_error_or_nan_even_for_integer_targets():
    with pytest.raises(ValueError, match="No neighbors found"):
        ours.RadiusNeighborsClassifier().fit([[0], [1]], [3, 4]).predict([[9]])
    with pytest.warns(UserWarning, match="no neighbors"):
        assert_array_equal(ours.RadiusNeighborsRegressor().fit([[0], [1]], [3, 4]).predict([[9], [0]]), [np.nan, 3.5])


@pytest.mark.parametrize(
    "options", [{}, {"contamination": 0.2, "p": 1}, {"metric": "cosine", "n_neighbors": 4}], ids=str
)
def test_outliers_are_the_twins(options):
    assert_array_equal(*(module.LocalOutlierFactor(**options).fit_predict(X) for module in (ours, theirs)))
    mine, twin = (module.LocalOutlierFactor(novelty=True, **options).fit(X) for module in (ours, theirs))
    assert_allclose(mine.negative_outlier_factor_, twin.negative_outlier_factor_)
    assert_allclose(mine.decision_function(2 * QUERIES), twin.decision_function(2 * QUERIES))
    assert_array_equal(mine.predict(2 * QUERIES), twin.predict(2 * QUERIES))


@pytest.mark.filterwarnings("error")
def test_outliers_in_a_table_with_categories():
    table = pd.DataFrame({"size": X[:, 0] / 10, "kind": np.array(["ant", "bee", "cat"])[LABELS[:, 0]]})
    model = ours.LocalOutlierFactor(metric="mixed", novelty=True).fit(table)
    assert model.predict(pd.DataFrame({"size": [0, 0], "kind": ["bee", "dog"]})).tolist() == [1, -1]


def test_outlier_factors_of_small_integers_are_float64():
    rows = rng.integers(0, 256, (50, 4))
    factors = (ours.LocalOutlierFactor().fit(rows.astype(dtype)).negative_outlier_factor_ for dtype in ("u1", "f8"))
    assert_array_equal(*factors, strict=True)


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith(("Classifier", "Regressor"))])
def test_sparse_targets_predict_as_dense_ones_do(name, container):
    rows, targets = [[0.0], [5.0]], np.array([[1, 0, 1], [0, 1, 1]])
    model = getattr(ours, name)(1).fit(rows, container(targets))
    assert_array_equal(model.predict([[4.5], [0.5]]), targets[::-1])
    if hasattr(model, "predict_proba"):
        found, expected = model.predict_proba(rows), model.fit(rows, targets).predict_proba(rows)
        assert [shares.tolist() for shares in found] == [shares.tolist() for shares in expected]


@pytest.mark.parametrize("sampler", [CondensedNearestNeighbour, OneSidedSelection])
def test_imbalanced_learn_takes_the_classifier(sampler):
    mine, twin = (sampler(n_neighbors=module.KNeighborsClassifier(1), random_state=0) for module in (ours, theirs))
    assert_array_equal(*(each.fit_resample(X, LABELS[:, 0])[0] for each in (mine, twin)))
    assert type(mine.estimators_[0]) is ours.KNeighborsClassifier


@pytest.mark.parametrize("dtype", ["category", "str", object])
def test_dataframes_with_text_labels(dtype):
    frame = pd.DataFrame(X, columns=list("abcde"), index=np.arange(120)[::-1]).astype({"a": "Float64"})
    labels = pd.Series(np.array(["ant", "bee", "cat"])[LABELS[:, 0]], dtype=dtype)
    mine, twin = (module.KNeighborsClassifier().fit(frame, labels) for module in (ours, theirs))
    assert_array_equal(mine.predict(frame), twin.predict(frame))


@pytest.mark.parametrize("metric", ["minkowski", "cosine", "manhattan"])
@pytest.mark.parametrize(
    ("stored", "asked"),
    [(sparse.csr_array, sparse.coo_matrix), (sparse.csc_matrix, np.array), (np.array, sparse.csr_array)],
)
def test_sparse_input_gives_the_dense_result(metric, stored, asked):
    found = ours.NearestNeighbors(metric=metric).fit(stored(X)).kneighbors(asked(QUERIES))
    assert_allclose(found, ours.NearestNeighbors(metric=metric).fit(X).kneighbors(QUERIES))


def test_missing_values_are_served_by_nan_euclidean():
    rows = np.where(np.eye(120, 5), np.nan, X)
    assert_allclose(
        *(module.NearestNeighbors(metric="nan_euclidean").fit(rows).kneighbors() for module in (ours, theirs))
    )


@pytest.mark.skipif("sparse_interface" not in sklearn.get_config(), reason="an older scikit-learn has only matrices")
def test_graphs_follow_the_configured_sparse_interface():
    with sklearn.config_context(sparse_interface="sparray"):
        assert_same_graph(*(module.KNeighborsTransformer().fit_transform(X) for module in (ours, theirs)))


def test_grid_search_over_a_pipeline_scores_as_the_twin_does():
    grid = {"kneighborsclassifier__n_neighbors": [1, 6], "kneighborsclassifier__weights": ["uniform", "distance"]}
    mine, twin = (
        GridSearchCV(make_pipeline(StandardScaler(), module.KNeighborsClassifier()), grid, cv=3)
        .fit(*load_wine(return_X_y=True))
        .cv_results_["mean_test_score"]
        for module in (ours, theirs)
    )
    assert_array_equal(mine, twin)


def test_the_transformer_feeds_other_estimators():
    rows, blobs = make_blobs(90, 4, random_state=0)

    def fed(final, k):
        return make_pipeline(ours.KNeighborsTransformer(n_neighbors=k), final)

    isomap = fed(Isomap(n_neighbors=35, metric="precomputed"), 35).fit_transform(rows)
    assert_allclose(np.abs(isomap), np.abs(Isomap(n_neighbors=35).fit_transform(rows)), atol=1e-6)
    with threadpool_limits(1):
        tsne = TSNE(metric="precomputed", init="random", perplexity=8, max_iter=300, random_state=0)
        assert trustworthiness(rows, fed(tsne, 30).fit_transform(rows)) > 0.9
    classifier = fed(ours.KNeighborsClassifier(metric="precomputed"), 5).fit(rows, blobs)
    assert_array_equal(classifier.predict(rows + 1), ours.KNeighborsClassifier().fit(rows, blobs).predict(rows + 1))
    assert_array_equal(*(module.KNeighborsTransformer().fit(X).get_feature_names_out() for module in (ours, theirs)))


def test_the_radius_graph_gives_dbscans_own_clusters():
    pixels = load_sample_image("china.jpg").reshape(-1, 3)[::20]
    found = make_pipeline(ours.RadiusNeighborsTransformer(radius=6), DBSCAN(6, metric="precomputed")).fit_predict(
        pixels
    )
    assert_array_equal(found, DBSCAN(6).fit_predict(pixels))


@pytest.mark.parametrize("include_self", [False, True, "auto"])
@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"metric_params": {"w": np.arange(1, 6) / 9}}], ids=str)
@pytest.mark.parametrize(("function", "size"), [("kneighbors_graph", 4), ("radius_neighbors_graph", 0.7)])
def test_graph_functions_are_the_twins(function, size, options, mode, include_self, monkeypatch):
    monkeypatch.setattr(queries_module, "RADIUS_QUERIES_AT_ONCE", 50)
    arguments = {"mode": mode, "include_self": include_self, **options}
    expected = getattr(theirs, function)(X, size, **arguments).sorted_indices()
    fitted = ours.NearestNeighbors(**options).fit(pd.DataFrame(X, columns=list("abcde")))
    for module, given in ((ours, X), (ours, fitted), (theirs, fitted)):
        assert_same_graph(getattr(module, function)(given, size, **arguments).sorted_indices(), expected)


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
def test_the_radius_transformer_is_the_twin(mode):
    mine, twin = (module.RadiusNeighborsTransformer(mode=mode, radius=1.5).fit(X) for module in (ours, theirs))
    assert_same_graph(*(model.transform(QUERIES).sorted_indices() for model in (mine, twin)))


@pytest.fixture
def quota_of_one_cpu(monkeypatch):
    real_open, real_exists, cpu_max = open, os.path.exists, "/sys/fs/cgroup/cpu.max"

    def open_with_quota(path, *arguments, **options):
        return io.StringIO("100000 100000") if path == cpu_max else real_open(path, *arguments, **options)

    monkeypatch.setattr("builtins.open", open_with_quota)
    monkeypatch.setattr(os.path, "exists", lambda path: path == cpu_max or real_exists(path))
    monkeypatch.setattr(search_module, "_usable_cores", search_module._usable_cores.__wrapped__)


@pytest.mark.usefixtures("quota_of_one_cpu")
@pytest.mark.parametrize(("variable", "expected"), [("", 1), ("8", 8)], ids=["quota", "OMP_NUM_THREADS overrides"])
def test_the_default_threads_honour_a_containers_cpu_quota(variable, expected, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    threads, search = [], Engine.search
    monkeypatch.setattr(Engine, "search", lambda *args: threads.append(args[4]) or search(*args))
    with threadpool_limits(8, "openmp"):
        ours.NearestNeighbors().fit(X).kneighbors(QUERIES)
    assert threads == [expected]


@pytest.mark.parametrize(
    ("method", "ask"),
    [
        ("search", lambda model: model.kneighbors(QUERIES)),
        ("search_self", lambda model: model.kneighbors()),
        ("pairs", lambda model: model.radius_neighbors()),
    ],
)
def test_n_jobs_and_the_openmp_limit_set_the_threads(method, ask, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    threads, search = [], getattr(Engine, method)
    monkeypatch.setattr(
        Engine, method, lambda *args: threads.append(args[-2 if method == "search" else -1]) or search(*args)
    )
    ask(ours.NearestNeighbors(n_jobs=3).fit(X))
    for limit in (1, 2):
        with threadpool_limits(limit, "openmp"):
            ask(ours.NearestNeighbors().fit(X))
    assert threads == [3, 1, 2]


@pytest.mark.parametrize("unpickled", [False, True])
def test_later_writes_to_the_callers_arrays_change_nothing(unpickled):
    # An unpickled array has a dtype object of its own, so numpy "converts" it to a view, not to itself.
    rows, targets = pickle.loads(pickle.dumps(X)) if unpickled else X.copy(), TARGETS.copy()
    model = ours.KNeighborsRegressor().fit(rows, targets)
    before = model.predict(QUERIES)
    rows[:], targets[:] = 0, 0
    assert_array_equal(model.predict(QUERIES), before)


def test_a_failed_fit_leaves_the_estimator_as_it_was():
    model, bad = ours.KNeighborsClassifier(), np.full((120, 2), np.nan)
    with pytest.raises(ValueError, match="Row 0"):
        model.fit(bad, LABELS[:, 1])
    with pytest.raises(NotFittedError):
        model.predict(QUERIES)
    before = model.fit(X, LABELS[:, 0]).predict(QUERIES)
    with pytest.raises(ValueError, match="Row 0"):
        model.fit(bad, LABELS[:, 1])
    assert_array_equal(model.predict(QUERIES), before)


@pytest.mark.parametrize(
    ("model", "rows", "labels"),
    [
        (ours.RadiusNeighborsClassifier(9, outlier_label="none"), QUERIES, LABELS[:30, 0]),
        (ours.LocalOutlierFactor(1, novelty=True), QUERIES[:1], None),
    ],
)
def test_a_fit_that_fails_in_scikit_learns_code_leaves_the_estimator_as_it_was(model, rows, labels):
    before = model.fit(X, np.array(["ants", "bees", "cats"])[LABELS[:, 0]]).predict(QUERIES)
    with pytest.raises((TypeError, ValueError), match=r"outlier_label|n_samples = 1"):
        model.fit(rows, labels)
    assert_array_equal(model.predict(QUERIES), before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.kneighbors(QUERIES, 121), "n_neighbors <= n_samples_fit"),
        (lambda model: model.kneighbors(None, 120), "n_neighbors < n_samples_fit"),
        (lambda model: model.kneighbors(QUERIES, 0), "n_neighbors"),
        (lambda model: model.kneighbors(QUERIES, 2.5), "n_neighbors"),
        (lambda model: model.kneighbors(QUERIES[:, :4]), "4 features"),
        (lambda model: model.kneighbors_graph(mode="weights"), "mode"),
        (lambda model: model.radius_neighbors(QUERIES, -1), "radius"),
        (lambda model: model.radius_neighbors(QUERIES, np.nan), "radius"),
        (lambda model: model.radius_neighbors(QUERIES, [1, 2]), "radius"),
        (lambda model: model.radius_neighbors(QUERIES, 1, False, True), "return_distance"),
        (lambda model: ours.kneighbors_graph(model, 3, metric="cosine"), "cosine for metric"),
        (lambda model: ours.radius_neighbors_graph(X, 1, include_self="yes"), "include_self"),
        (lambda model: model.set_params(radius=-1).fit(X), "radius"),
        (lambda model: model.set_params(algorithm="fast").fit(X), "algorithm"),
        (lambda model: model.set_params(n_jobs=0).fit(X).kneighbors(), "n_jobs"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(ours.NearestNeighbors().fit(X))

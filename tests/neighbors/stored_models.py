"""The models in the stored pickles, and the questions whose answers are stored beside them.

A stored file is `pickle.dumps(with_answers(models), protocol=4)`. Never write one again: add a file for new models.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist

import adaptive_index.neighbors as ours

_numbers = np.random.RandomState(0)  # its stream is frozen across numpy's releases
X, QUERIES = _numbers.dirichlet(np.ones(6), 40), _numbers.dirichlet(np.ones(6), 5)
Y = X[:, :3].argmax(axis=1)
NAMES = np.array(["ant", "bee", "cat"])[Y]
TABLE = pd.DataFrame({"size": X[:, 0], "kind": NAMES})

METRICS_0_1_0 = {
    **{name: {} for name in ("euclidean", "sqeuclidean", "manhattan", "chebyshev", "cosine", "correlation")},
    **{name: {} for name in ("spearman", "chi2", "kl", "jeffrey", "emd", "canberra")},
    "minkowski": {"p": 3, "w": [1, 2, 0, 4, 5, 6]},
    "dtw": {"band": 2},
}


def models_of_0_1_0():
    """Return each kind of model that release 0.1.0 has, with its queries."""
    selectors = [ours.CNN(random_state=0), ours.CRR(), ours.ENN(mode="repeated"), ours.ICF(), ours.DROP3(metric="l1")]
    return {
        **{
            metric: (ours.NearestNeighbors(metric=metric, metric_params=params, radius=0.3).fit(X), QUERIES)
            for metric, params in METRICS_0_1_0.items()
        },
        "float32": (ours.NearestNeighbors(radius=0.3).fit(X.astype(np.float32)), QUERIES),
        "sparse": (ours.NearestNeighbors(radius=0.3).fit(sparse.csr_array(X)), QUERIES),
        "precomputed": (ours.KNeighborsRegressor(metric="precomputed").fit(cdist(X, X), Y), cdist(QUERIES, X)),
        "mixed": (ours.KNeighborsClassifier(metric="mixed").fit(TABLE, Y), TABLE[:5]),
        "classifier": (ours.KNeighborsClassifier(weights="distance", distance_power=2).fit(X, NAMES), QUERIES),
        "two outputs": (ours.KNeighborsClassifier().fit(X, np.c_[Y, Y[::-1]]), QUERIES),
        "regressor": (ours.KNeighborsRegressor(weights="exponential").fit(X, X[:, :2]), QUERIES),
        "transformer": (ours.KNeighborsTransformer(n_neighbors=3).fit(X), QUERIES),
        **{type(selector).__name__: (selector.fit(X, Y), None) for selector in selectors},
    }


def models_after_0_1_0():
    """Return the kinds that came later, and one of each older class, since those now live in other modules."""
    selectors = [
        *(kind(random_state=0) for kind in (ours.CNN, ours.RNN, ours.IB2, ours.IB3)),
        *(kind() for kind in (ours.CRR, ours.ICF, ours.ENN, ours.FCNN)),
        *(kind() for kind in (ours.DROP1, ours.DROP2, ours.DROP3, ours.DROP4, ours.DROP5)),
    ]
    series, asked = 6 * X[:, :5] - 1, 6 * QUERIES[:, :5] - 1
    estimators = [
        ours.KNeighborsClassifier(),
        ours.KNeighborsRegressor(),
        ours.KNeighborsTransformer(),
        ours.RadiusNeighborsClassifier(0.3, outlier_label="most_frequent"),
        ours.RadiusNeighborsRegressor(0.6, weights="distance"),
        ours.RadiusNeighborsTransformer(radius=0.3),
        ours.LocalOutlierFactor(5, novelty=True),
    ]
    return {
        **{
            metric: (ours.NearestNeighbors(metric=metric, metric_params={"word_length": 4}).fit(series), asked)
            for metric in ("sax", "sfa")
        },
        **{type(model).__name__: (model.fit(X, Y), QUERIES) for model in (*estimators, *selectors)},
        "SNN": (ours.SNN().fit([[0], [4], [7], [11]], [0, 0, 1, 1]), None),  # one smallest cover
    }


def answers(model, queries):
    """Return all that the model says about the queries, as a list of arrays."""
    if hasattr(model, "fit_resample"):
        return [model.sample_indices_]
    found = []
    if hasattr(model, "kneighbors"):
        found += [*model.kneighbors(queries), *model.kneighbors()]
    if hasattr(model, "radius_neighbors_graph"):
        found.append(model.radius_neighbors_graph(queries, mode="distance").toarray())
    if hasattr(model, "transform"):
        found += [model.transform(queries).toarray(), model.get_feature_names_out()]
    methods = [name for name in ("predict", "predict_proba", "decision_function") if hasattr(model, name)]
    return found + [np.asarray(getattr(model, name)(queries)) for name in methods]


def with_answers(models):
    return {
        "models": {name: model for name, (model, _) in models.items()},
        "answers": {name: answers(*case) for name, case in models.items()},
        # A pipeline with SelectKBest or FunctionTransformer stores these by the name of their module.
        "functions": [ours.information_gain, ours.odds_ratio, ours.ncd],
        "unfitted": ours.KNeighborsClassifier(3),
    }

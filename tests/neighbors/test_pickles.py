import io
import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import adaptive_index.neighbors
from adaptive_index.neighbors import (
    ENN,
    KNeighborsClassifier,
    KNeighborsRegressor,
    KNeighborsTransformer,
    NearestNeighbors,
    information_gain,
    ncd,
    odds_ratio,
)
from tests import oracle
from tests.neighbors import stored_models

# pickle.dumps(fitted_models(), protocol=4), from release 0.1.0. Never write it again: add a file for a new layout.
STORED = Path(__file__).parent / "estimators-0.1.0.pickle"

X = (np.arange(48).reshape(12, 4) * 7 % 11 + np.arange(12)[:, None] % 5 + 1).astype(float)
Y = np.arange(12) % 3
TABLE = pd.DataFrame({"size": X[:, 0], "colour": np.array(["red", "green", "blue"])[Y]})


def fitted_models():
    return {
        "neighbors": NearestNeighbors(metric_params={"w": [1, 2, 3, 4]}).fit(X),
        "fallback": NearestNeighbors(metric="canberra").fit(X),
        "classifier": KNeighborsClassifier(metric="mixed", weights="exponential").fit(TABLE, TABLE["colour"]),
        "regressor": KNeighborsRegressor(metric="spearman", weights="distance", distance_power=2).fit(X, X[:, :2]),
        "transformer": KNeighborsTransformer(n_neighbors=2, metric="cosine").fit(X),
        "selector": ENN().fit(X, Y),
    }


class PlainDataUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        public = module.startswith("adaptive_index.neighbors.") and name in adaptive_index.neighbors.__all__
        assert public or module.startswith("numpy"), f"{module}.{name} is not plain data"
        return super().find_class(module, name)


@pytest.mark.parametrize("source", [STORED.read_bytes, lambda: pickle.dumps(fitted_models())], ids=["stored", "new"])
def test_pickles_hold_plain_data_and_answer_like_a_fresh_fit(source):
    loaded, fresh = PlainDataUnpickler(io.BytesIO(source())).load(), fitted_models()
    for name in fresh:
        assert loaded[name].get_params() == fresh[name].get_params()
    for name in ("neighbors", "fallback"):
        assert_allclose(loaded[name].kneighbors(X + 0.5), fresh[name].kneighbors(X + 0.5))
    assert_allclose(loaded["classifier"].predict_proba(TABLE[::-1]), fresh["classifier"].predict_proba(TABLE[::-1]))
    assert_allclose(loaded["regressor"].predict(X[:, ::-1]), fresh["regressor"].predict(X[:, ::-1]))
    assert_allclose(*(models["transformer"].transform(X + 0.5).toarray() for models in (loaded, fresh)))
    assert_array_equal(loaded["selector"].sample_indices_, fresh["selector"].sample_indices_)


@pytest.mark.parametrize(
    ("metric", "container"), [("euclidean", np.array), ("dtw", np.array), ("l1", sparse.csr_array)]
)
def test_a_memory_mapped_model_answers(metric, container, tmp_path):
    model = NearestNeighbors(metric=metric).fit(container(X))
    joblib.dump(model, tmp_path / "model")
    assert_array_equal(joblib.load(tmp_path / "model", mmap_mode="r").kneighbors(), model.kneighbors())


def test_a_pickle_keeps_the_metric_that_was_fitted():
    model = NearestNeighbors(metric="cosine").fit(X)
    expected = model.kneighbors(X)
    assert_array_equal(pickle.loads(pickle.dumps(model.set_params(metric="l1"))).kneighbors(X), expected)


STORED_FILES = {
    "every-kind-0.1.0.pickle": stored_models.models_of_0_1_0,
    "after-0.1.0.pickle": stored_models.models_after_0_1_0,
    **{
        f"every-kind-{release}.pickle": lambda: stored_models.models_of_0_1_0() | stored_models.models_after_0_1_0()
        for release in ("0.2.0", "0.3.0", "0.4.0")
    },
}


@pytest.mark.parametrize(("file", "make_models"), STORED_FILES.items(), ids=list(STORED_FILES))
def test_stored_models_give_the_answers_that_they_gave_when_they_were_stored(file, make_models):
    stored, fresh = pickle.loads((STORED.parent / "stored" / file).read_bytes()), make_models()
    assert stored["models"].keys() == fresh.keys()
    for name, (model, queries) in fresh.items():
        loaded = stored["models"][name]
        assert (type(loaded), loaded.get_params()) == (type(model), model.get_params())
        # ICF began with a single pass of ENN when these were stored, so a fresh fit keeps other rows.
        for candidate in (loaded,) if name == "ICF" else (loaded, model):
            for found, expected in zip(stored_models.answers(candidate, queries), stored["answers"][name], strict=True):
                compare = assert_allclose if expected.dtype.kind == "f" else assert_array_equal
                compare(found, expected, err_msg=name, strict=True)
    assert stored["functions"] == [information_gain, odds_ratio, ncd]
    assert_array_equal(stored["unfitted"].fit(X, Y).predict(X), KNeighborsClassifier(3).fit(X, Y).predict(X))


@pytest.mark.parametrize("file", ["every-kind-0.1.0.pickle", "every-kind-0.2.0.pickle"])
@pytest.mark.parametrize("mmap_mode", [None, "r"], ids=["read", "mapped"])
def test_stored_models_answer_as_the_oracle_does(file, mmap_mode, tmp_path):
    joblib.dump(pickle.loads((STORED.parent / "stored" / file).read_bytes())["models"], tmp_path / "models")
    models, queries = joblib.load(tmp_path / "models", mmap_mode), stored_models.QUERIES
    for name, metric in {"sqeuclidean": "l2", "manhattan": "l1", "chebyshev": "linf"}.items():
        assert_array_equal(models[name].kneighbors(queries), oracle.nearest(stored_models.X, queries, 5, metric))
    refitted = NearestNeighbors(metric="cosine").fit(models["cosine"])
    assert_array_equal(refitted.kneighbors(queries), models["cosine"].kneighbors(queries))

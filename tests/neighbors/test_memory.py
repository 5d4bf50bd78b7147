"""Fitting holds one encoded copy of the rows, and a query holds no copy of all the queries."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from adaptive_index.neighbors import KNeighborsClassifier, NearestNeighbors, batching

TABLE = np.random.default_rng(0).random((8000, 128), np.float32)
TABLE /= TABLE.sum(axis=1, keepdims=True)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(batching, "CELLS_AT_ONCE", 1 << 15)


def peak(job):
    """The most bytes that the job holds, on a second run so that imports and compiling do not count."""
    job()
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray])
@pytest.mark.parametrize(
    ("metric", "params", "copies"),
    [
        *((metric, {}, 1) for metric in ("euclidean", "kl", "dtw", "emd")),
        *((metric, {}, 2) for metric in ("cosine", "correlation", "spearman")),  # in float64
        ("euclidean", {"w": np.ones(128)}, 2),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_fitting_holds_only_the_encoded_rows(metric, params, copies, container):
    model, table = NearestNeighbors(metric=metric, metric_params=params), container(TABLE)
    assert peak(lambda: model.fit(table)) < (copies + 0.15) * TABLE.nbytes


def test_sparse_rows_are_copied_once():
    rows = sparse.csr_array(TABLE)
    assert peak(lambda: NearestNeighbors().fit(rows)) < 1.2 * (rows.data.nbytes + rows.indices.nbytes)


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, lambda matrix: matrix.astype(np.int32)])
def test_a_precomputed_matrix_is_not_copied(convert):
    matrix = convert(np.random.default_rng(0).random((1500, 1500), np.float32) * 1000)
    model = NearestNeighbors(metric="precomputed")
    assert peak(lambda: model.fit(matrix).kneighbors(matrix)) < matrix.nbytes / 4


@pytest.mark.parametrize("method", ["kneighbors", "radius_neighbors_graph"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("container", [sparse.csr_array, np.asfortranarray, pd.DataFrame])
def test_queries_are_encoded_in_batches(container, metric, method):
    model = NearestNeighbors(n_neighbors=1, radius=1e-6, metric=metric).fit(TABLE[:5])
    queries = container(np.tile(TABLE, (3, 1)))
    assert peak(lambda: getattr(model, method)(queries)) < TABLE.nbytes  # a third of the queries
    assert_array_equal(model.kneighbors(queries[:700]), model.kneighbors(TABLE[:700]))


def test_a_library_is_given_the_rows_in_parts():
    model = NearestNeighbors(metric="dtw", metric_params={"band": 0}).fit(TABLE)
    assert peak(lambda: model.kneighbors(TABLE[:1])) < TABLE.nbytes / 4


def test_sparse_labels_take_a_byte_each():
    labels = sparse.random_array((8000, 300), density=0.01, format="csr", random_state=0).astype(bool).astype(np.int64)
    assert peak(lambda: KNeighborsClassifier().fit(TABLE[:, :1], labels)) < 2 * 8000 * 300

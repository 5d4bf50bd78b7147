"""The k-NN graph in the real UMAP and scanpy."""

import re
from pathlib import Path

import numpy as np
import pytest
import sklearn.neighbors
from numpy.testing import assert_allclose
from sklearn.datasets import make_blobs
from sklearn.manifold import trustworthiness

from adaptive_index.neighbors import KNeighborsTransformer, NearestNeighbors

pytestmark = pytest.mark.slow

ROWS = make_blobs(300, 20, random_state=0)[0].astype(np.float32)


@pytest.mark.filterwarnings("ignore:precomputed_knn", "ignore:n_jobs value", "ignore:Graph is not fully connected")
def test_umap_builds_its_own_graph_from_our_neighbours():
    from umap import UMAP

    distances, ids = NearestNeighbors(n_neighbors=15).fit(ROWS).kneighbors(ROWS)
    fitted = UMAP(15, precomputed_knn=(ids, distances), n_epochs=30, random_state=0).fit(ROWS)
    assert trustworthiness(ROWS, fitted.embedding_) > 0.85
    own = UMAP(15, transform_mode="graph", random_state=0).fit(ROWS)  # exact on so few rows
    assert_allclose(fitted.graph_.toarray(), own.graph_.toarray(), atol=1e-3)
    # UMAP ignores neighbours that do not suit it, so show that these were used: other ones change its graph.
    distances, ids = NearestNeighbors(n_neighbors=15, metric="chebyshev").fit(ROWS).kneighbors(ROWS)
    other = UMAP(15, precomputed_knn=(ids, distances), transform_mode="graph", random_state=0).fit(ROWS)
    assert abs(other.graph_ - own.graph_).max() > 0.5


@pytest.mark.filterwarnings("ignore:precomputed_knn")
def test_the_manuals_examples_run():
    # They are fenced as "py", so that the quick test of the manual's "python" blocks needs neither package.
    page = (Path(__file__).parents[2] / "docs" / "graphs.md").read_text("utf-8")
    names = {}
    exec("".join(re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)), names)
    assert trustworthiness(names["digits"], names["embedding"]) > 0.9
    assert names["cells"].obsp["connectivities"].shape == (len(names["digits"]),) * 2


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_scanpy_gets_the_graph_that_scikit_learns_transformer_gives(metric):
    import scanpy

    mine, twin = scanpy.AnnData(ROWS.astype(np.float64)), scanpy.AnnData(ROWS.astype(np.float64))
    for data, transformer in ((mine, KNeighborsTransformer), (twin, sklearn.neighbors.KNeighborsTransformer)):
        scanpy.pp.neighbors(data, transformer=transformer(n_neighbors=15, metric=metric))
    assert mine.obsp["distances"].nnz >= 15 * len(ROWS)
    for graph in ("distances", "connectivities"):
        assert_allclose(mine.obsp[graph].toarray(), twin.obsp[graph].toarray(), atol=1e-4)

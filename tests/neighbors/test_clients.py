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

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:precomputed_knn", "ignore:n_jobs value", "ignore:compatibility_layout"),
]

ROWS = make_blobs(300, 20, random_state=0)[0].astype(np.float32)


def test_umap_builds_its_own_graph_from_our_neighbours():
    from umap import UMAP

    def graph(**options):
        return UMAP(15, transform_mode="graph", random_state=0, **options).fit(ROWS).graph_.toarray()

    # By itself UMAP is exact on so few rows. The second metric shows that it does not ignore what it is given.
    for metric, same in (("euclidean", True), ("chebyshev", False)):
        distances, ids = NearestNeighbors(n_neighbors=15, metric=metric).fit(ROWS).kneighbors(ROWS)
        assert np.allclose(graph(precomputed_knn=(ids, distances)), graph(), atol=1e-4) == same


def test_the_manuals_examples_run():
    # They are fenced as "py", so that the quick test of the manual's "python" blocks needs neither package.
    page = (Path(__file__).parents[2] / "docs" / "graphs.md").read_text("utf-8")
    names = {}
    exec("".join(re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)), names)
    assert trustworthiness(names["digits"], names["embedding"]) > 0.9
    assert names["cells"].obsp["connectivities"].shape == (len(names["digits"]),) * 2


# scikit-learn's Euclidean brute force puts a row slightly off itself, which scanpy takes for its nearest neighbour.
@pytest.mark.parametrize(("metric", "algorithm"), [("euclidean", "kd_tree"), ("cosine", "brute")])
def test_scanpy_gets_the_graph_that_scikit_learns_transformer_gives(metric, algorithm):
    import scanpy

    mine, twin = scanpy.AnnData(ROWS.astype(np.float64)), scanpy.AnnData(ROWS.astype(np.float64))
    for data, transformer in ((mine, KNeighborsTransformer), (twin, sklearn.neighbors.KNeighborsTransformer)):
        scanpy.pp.neighbors(data, transformer=transformer(n_neighbors=15, metric=metric, algorithm=algorithm))
    assert mine.obsp["distances"].nnz >= 15 * len(ROWS)
    for graph in ("distances", "connectivities"):
        assert_allclose(mine.obsp[graph].toarray(), twin.obsp[graph].toarray(), atol=1e-4)

"""Each whole-number sum, just below and above the width at which it could overflow, with codes at their extremes."""

import numpy as np
import pytest

from tests import oracle
from tests.engine.support import assert_exact, engine_for, prepared_for, same_bits

euclidean_metrics = pytest.mark.parametrize("metric", ["l2", "ip"])


@euclidean_metrics
@pytest.mark.parametrize("d", [133_144, 133_145, 224 * 224 * 3, 270_000])
@pytest.mark.usefixtures("keeping_to_bytes")
def test_the_product_of_bytes(d, metric):
    rows = np.zeros((64, d), np.float32)
    rows[7], rows[9] = 1, -1
    found = engine_for(rows, metric).search(rows, rows, 2, 1)
    assert found[1][[7, 9], 0].tolist() == [7, 9]
    assert same_bits([part[6:10] for part in found], oracle.nearest(rows, rows[6:10], 2, metric))


@pytest.mark.parametrize("metric", ["l2", "ip", "l1"])
@pytest.mark.parametrize(("d", "is_prepared"), [(2**14, True), (2**14 + 1, False)])
@pytest.mark.parametrize("rotation", ["pca", None])
@pytest.mark.usefixtures("never_giving_up")
def test_the_sums_of_a_layout(d, is_prepared, rotation, metric):
    signs = np.vstack([np.ones((1, d)), np.random.default_rng(d).choice([-1, 1], (15, d), p=[0.03, 0.97])])
    rows = np.vstack([signs, -signs]).astype(np.float32)
    engine = prepared_for(rows, metric, rotation=rotation)
    assert bool(engine.preparer.layout) == is_prepared
    assert_exact(engine, rows, rows[::4], 3, metric)

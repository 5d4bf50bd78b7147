"""The metrics that have no bounds. The estimators' tests cover the rest of them against scipy."""

import numpy as np
import pytest

from adaptive_index.engine import Engine, Kind, Metric
from adaptive_index.hooks import ordering_source
from tests.engine.support import assert_exact, draw, prepared_for


@pytest.mark.parametrize("metric", ["l1", "linf"])
@pytest.mark.parametrize("shape", ["plain", "ties", "not finite"])
@pytest.mark.parametrize("d", [1, 16, 35])
@pytest.mark.usefixtures("small_blocks")
def test_l1_and_linf_are_exact(metric, shape, d):
    rows, queries = draw(d, 200, d, shape)
    engine = prepared_for(rows, metric)
    assert not engine.prepared
    assert_exact(engine, rows, queries, 200, metric, threads=3)


@pytest.mark.parametrize(("p", "expected"), [(0, 2), (0.5, 2 + 3), (3, 64 + 729)])
def test_lp_takes_no_root_and_counts_no_padding(p, expected):
    engine = Engine(2, Metric(Kind.LP, p), ordering_source("natural"))
    assert engine.search(np.array([[5.0, -8.0]]), np.ones((1, 2)), 1, 1)[0].item() == expected

"""The metrics that have no bounds. The estimators' tests cover the rest of them against scipy."""

import numpy as np
import pytest

from adaptive_index.engine import Engine, Kind, Metric
from adaptive_index.hooks import ordering_source
from tests.engine.support import assert_exact, draw, prepared_for, same_bits


@pytest.mark.parametrize("shape", ["plain", "ties", "not finite"])
@pytest.mark.parametrize("d", [1, 16, 35])
@pytest.mark.usefixtures("small_blocks")
def test_linf_is_exact(shape, d):
    rows, queries = draw(d, 200, d, shape)
    engine = prepared_for(rows, "linf")
    assert not engine.prepared
    assert_exact(engine, rows, queries, 200, "linf", threads=3)


@pytest.mark.parametrize(("p", "expected"), [(0, 2), (0.5, 2 + 3), (3, 64 + 729)])
def test_lp_takes_no_root_and_counts_no_padding(p, expected):
    engine = Engine(2, Metric(Kind.LP, p), ordering_source("natural"))
    assert engine.search(np.array([[5.0, -8.0]]), np.ones((1, 2)), 1, 1)[0].item() == expected


@pytest.mark.parametrize("kind", Kind)
@pytest.mark.parametrize("shape", ["plain", "ties", "sparse", "not finite"])
def test_numpy_gives_the_kernels_bits(kind, shape, request):
    rows, queries = (np.abs(part) for part in draw(3, 300, 35, shape))
    metric = Metric(kind, 2.7, np.arange(35) / 7, np.arange(35) % 4 == 0)
    engine = Engine(35, metric, ordering_source("natural"))
    compiled = engine.search(rows, queries, 300, 1)
    request.getfixturevalue("uncompiled")
    assert same_bits(engine.search(rows, queries, 300, 1), compiled)

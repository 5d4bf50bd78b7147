"""The metrics that have no bounds. The estimators' tests cover the rest of them against scipy."""

import numpy as np
import pytest
from scipy.special import xlogy

from adaptive_index.engine import Engine, Kind, Metric
from adaptive_index.hooks import ordering_source
from tests import oracle
from tests.engine.support import assert_exact, draw, prepared_for, same_bits


@pytest.mark.parametrize("shape", ["plain", "ties", "not finite"])
@pytest.mark.parametrize("d", [1, 16, 35])
@pytest.mark.usefixtures("small_blocks")
def test_linf_is_exact(shape, d):
    rows, queries = draw(d, 200, d, shape)
    engine = prepared_for(rows, "linf")
    assert not engine.preparer.layout
    assert_exact(engine, rows, queries, 200, "linf", threads=3)


@pytest.mark.parametrize(("p", "expected"), [(0, 2), (0.5, 2 + 3), (3, 64 + 729)])
def test_lp_takes_no_root_and_counts_no_padding(p, expected):
    engine = Engine(2, Metric(Kind.LP, p), ordering_source("natural"))
    assert engine.search(np.array([[5.0, -8.0]]), np.ones((1, 2)), 1, 1)[0].item() == expected


def relative_entropy(p, reference):
    return p * xlogy(1.0, np.where(p > 0, p / reference, 1.0))  # scipy has the C library's logarithm, and numpy its own


WEIGHTS, IS_CATEGORY = np.arange(35) / 7, np.arange(35) % 4 == 0
TERMS = {
    Kind.LP: lambda q, x, m: np.float_power(np.abs(q - x), 2.7),
    Kind.MIXED: lambda q, x, m: WEIGHTS * np.where(IS_CATEGORY & (np.abs(q - x) > 0), 1.0, np.abs(q - x)),
    Kind.CHI2: lambda q, x, m: np.where(m > 0, np.square(q - m) / m, m),
    Kind.KL: lambda q, x, m: relative_entropy(q, x),
    Kind.JEFFREY: lambda q, x, m: relative_entropy(q, m) + relative_entropy(x, m),
}


@pytest.mark.parametrize("kind", TERMS)
@pytest.mark.parametrize("shape", ["plain", "ties", "sparse", "not finite"])
def test_the_scores_have_the_bits_of_their_formula(kind, shape):
    rows, queries = (np.abs(part) for part in draw(3, 300, 35, shape))
    engine = Engine(35, Metric(kind, 2.7, WEIGHTS, IS_CATEGORY), ordering_source("natural"))
    for query, scores, ids in zip(queries.astype(np.float64), *engine.search(rows, queries, 300, 1), strict=True):
        with np.errstate(all="ignore"):
            expected = oracle.ordered_sum(TERMS[kind](query, rows.astype(np.float64), (query + rows) * 0.5))
        order = np.argsort(expected, kind="stable")[: np.count_nonzero(~np.isnan(expected))]
        assert same_bits((scores[ids >= 0], ids[ids >= 0]), (expected[order], order))

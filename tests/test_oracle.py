import math

import numpy as np
import pytest

from tests import oracle


@pytest.mark.parametrize("d", [1, 15, 16, 17, 100, 4096])
def test_scores_agree_with_an_exactly_rounded_sum(d):
    rng = np.random.default_rng(d)
    rows, query = rng.standard_normal((20, d)), rng.standard_normal(d)
    for metric, terms in (("l2", (rows - query) ** 2), ("ip", rows * query), ("l1", np.abs(rows - query))):
        slack = (d // 16 + 5) * 2.0**-53 * np.abs(terms).sum(axis=1)
        assert (np.abs(oracle.scores(rows, query, metric) - [math.fsum(row) for row in terms]) <= slack).all()


def test_terms_are_added_in_the_promised_order():
    # Each 1 is lost if it meets 2^53 alone, and kept if it meets the other 1 first.
    def total(*places_of_ones):
        terms = np.zeros(33)
        terms[0], terms[list(places_of_ones)] = 2.0**53, 1
        return oracle.ordered_sum(terms) - 2.0**53

    assert [total(16, 32), total(1, 17), total(4, 12), total(8, 4)] == [0, 2, 2, 0]


def test_ties_go_to_the_lowest_id_and_nan_is_never_returned():
    rows = [[1.0], [np.nan], [-1.0], [1.0]]
    assert oracle.search(rows, [[0.0]], 4)[1].tolist() == [[0, 2, 3, -1]]
    distances, ids = oracle.search(rows, [[2.0]], 4, "ip")
    assert ids.tolist() == [[0, 3, 2, -1]]
    assert distances.tolist() == [[2, 2, -2, -oracle.PADDING]]

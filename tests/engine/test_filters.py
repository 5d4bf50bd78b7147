"""Lists of rows for each query, and groups, on degenerate data. The answer is a plain search of what is left."""

import numpy as np
import pytest

from adaptive_index.engine import STORED_TYPES, Filters, Lists
from tests import oracle
from tests.engine.support import KINDS, correlated, drawn, engine_for, just_beyond, same_bits, stored_as, type_name

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("small_blocks", "never_giving_up")]

GROUPINGS = {
    "none": lambda rng, n: None,
    "of about ten": lambda rng, n: rng.integers(n // 10, size=n) * 2**40 - 5,
    "runs": lambda rng, n: np.arange(n) // 7,
    "one holds nine tenths": lambda rng, n: np.where(rng.random(n) < 0.9, -1, np.arange(n)),
    "fewer than k": lambda rng, n: rng.integers(2, size=n),
    "each row alone": lambda rng, n: np.arange(n)[::-1].copy(),
}


def lists_of(arrays, numbers):
    return Lists(numbers, np.cumsum([0, *map(len, arrays)]), np.concatenate(arrays).astype(np.int64))


def some_lists(rng, n, nearest):
    """Return lists for the queries, and which rows each holds. They repeat rows, name absent ones, and are shared."""
    kinds = [
        lambda best: best,
        lambda best: np.r_[best[::2], best, -7, n, n + 9, rng.integers(n, size=30)],
        lambda best: np.arange(n),
        lambda best: np.arange(0),
        lambda best: rng.integers(n, size=3),
        lambda best: rng.permutation(n)[: n - 4],
        lambda best: rng.permutation(n)[: n // 2],
    ]
    arrays = [kinds[rng.integers(len(kinds))](best) for best in nearest]
    numbers = np.where(rng.random(len(arrays)) < 0.5, len(arrays) - 1, np.arange(len(arrays)))
    return lists_of(arrays, numbers), np.array([np.isin(np.arange(n), arrays[number]) for number in numbers])


def assert_filters_are_exact(rng, rows, values, queries, metric, groups, k, threads):
    count, nearest = len(rows), oracle.nearest(values, queries, 40, metric)
    radius = just_beyond(nearest[0][0, 20], metric)
    (exclude, is_excluded), (among, is_among) = (some_lists(rng, count, nearest[1]) for _ in range(2))
    selected, engine = rng.random(count) < 0.8, engine_for(rows, metric)
    cases = [
        (Filters(groups=groups), None, np.ones_like(is_among)),
        (Filters(exclude, groups=groups), None, ~is_excluded),
        (Filters(among=among, groups=groups), None, is_among),
        (Filters(exclude, among=among, groups=groups), selected, ~is_excluded & is_among & selected),
        (Filters(exclude, groups=groups), range(9, count), ~is_excluded & (np.arange(count) >= 9)),
    ]
    expected = [oracle.nearest(values, queries, k, metric, may_have, groups) for *_, may_have in cases]
    within = [oracle.within(values, queries, radius, metric, may_have) for *_, may_have in cases]
    for covered in (0, count // 2, count - 30):  # no layout, one part of it, and two
        engine.prepare(rows[:covered], 1)
        for (filters, allowed, _), best, hits in zip(cases, expected, within, strict=True):
            assert same_bits(engine.search(rows, queries, k, threads, allowed, filters=filters), best)
            for query in range(3):
                own = [each and each._replace(numbers=each.numbers[query:][:1]) for each in filters[::2]]
                alone = filters._replace(exclude=own[0], among=own[1])
                found = engine.search(rows, queries[query:][:1], k, threads, allowed, filters=alone)
                assert same_bits(found, [part[query:][:1] for part in best])
            ungrouped = filters._replace(groups=None)
            assert same_bits(engine.range_search(rows, queries, radius, threads, allowed, filters=ungrouped), hits)


@pytest.mark.parametrize("metric", KINDS)
@pytest.mark.parametrize("grouping", GROUPINGS)
@pytest.mark.parametrize("seed", range(4))
def test_mixed_degenerate_rows(tune, seed, grouping, metric):
    tune(merge_ratio=0, fewest_rows=50, least_for_sampling=0, hashing_share=[1e9, 1e-9][seed // 2])
    seed += 4 * list(GROUPINGS).index(grouping)
    rng, (rows, queries) = np.random.default_rng(seed), drawn(seed, [2, 7, 33, 70, 20], parts=2)
    rows[rng.integers(len(rows), size=6), 0] = [np.nan, np.inf, -np.inf] * 2
    groups, k, threads = GROUPINGS[grouping](rng, len(rows)), [1, 3, 20][seed % 3], [1, 3][seed % 2]
    assert_filters_are_exact(rng, rows, rows, queries, metric, groups, k, threads)


@pytest.mark.parametrize("dtype", STORED_TYPES, ids=type_name)
@pytest.mark.usefixtures("keeping_to_bytes")
def test_every_stored_type(dtype):
    rng = np.random.default_rng(0)
    rows, values = stored_as(20 * correlated(rng, 900, 33), dtype)
    assert_filters_are_exact(rng, rows, values, values[:20].astype(np.float32) + 1, "l2", np.arange(900) // 5, 5, 1)


@pytest.mark.parametrize("metric", ["l2", "ip", "l1"])
@pytest.mark.parametrize("grouping", ["none", "runs"])
def test_a_large_k(tune, grouping, metric):
    tune(window_bytes=2**12)
    rng = np.random.default_rng(1)
    rows, queries = np.split(correlated(rng, 2420, 12).astype(np.float32), [2400])
    assert_filters_are_exact(rng, rows, rows, queries, metric, GROUPINGS[grouping](rng, 2400), 130, 2)


@pytest.mark.parametrize("metric", ["l2", "ip", "l1"])
@pytest.mark.parametrize("grouping", GROUPINGS)
def test_the_rows_against_themselves(grouping, metric):
    seed = list(GROUPINGS).index(grouping)
    rng, (rows, _) = np.random.default_rng(seed), drawn(seed, [2, 20, 70], parts=1)
    groups, engine = GROUPINGS[grouping](rng, len(rows)), engine_for(rows, metric)
    exclude, is_excluded = some_lists(rng, len(rows), oracle.nearest(rows, rows, 6, metric)[1])
    expected = oracle.nearest(rows, rows, 4, metric, ~is_excluded & ~np.eye(len(rows), dtype=bool), groups)
    for _ in ("plain", "pruned"):
        assert same_bits(engine.search_self(rows, 4, 2, filters=Filters(exclude, groups=groups)), expected)
        engine.prepare(rows, 1)


def test_rows_are_excluded_by_the_ids_that_they_are_given():
    rows, ids = np.arange(6, dtype=np.float32)[:, None], np.array([2**62, 5, 5, -9, 0, 1])
    filters = Filters(lists_of([[5, 2**62], [-9, 0, 3]], np.arange(2)), ids)
    assert engine_for(rows).search(rows, rows[[0, 3]], 2, 1, filters=filters)[1].tolist() == [[3, 4], [2, 1]]

import numpy as np
import pytest

from adaptive_index.flat import id_lookup
from adaptive_index.flat.id_lookup import IdLookup

KINDS_OF_ID = {
    "counting": lambda rng, count: rng.integers(0, 10**4) + np.arange(count),
    "any int64": lambda rng, count: rng.integers(-(2**63), 2**63 - 1, count),
    "high bits only": lambda rng, count: rng.integers(0, 2**12, count) << 50,
    "few and repeated": lambda rng, count: rng.integers(-2, 3, count),
}


@pytest.mark.parametrize("draw", KINDS_OF_ID.values(), ids=KINDS_OF_ID)
def test_it_finds_every_row_and_no_other_through_appends_and_removals(draw):
    rng, lookup, ids, gone = np.random.default_rng(0), IdLookup(), np.empty(0, np.int64), np.empty(0, np.int64)
    for _ in range(300):
        if rng.random() < 0.6:
            ids = np.append(ids, draw(rng, rng.choice([0, 1, 5, 900])))
        else:
            kept = rng.random(len(ids)) >= rng.choice([0.001, 0.3, 1], p=[0.6, 0.3, 0.1])
            lookup, ids, gone = lookup.without(kept), ids[kept], ids[~kept]
        if rng.random() < 0.8:
            wanted = np.concatenate([ids[rng.random(len(ids)) < 0.2], gone, draw(rng, 20), ids[-1:], ids[:1]])
            members = set(wanted.tolist())
            expected = {position for position, each in enumerate(ids.tolist()) if each in members}
            assert set(lookup.find(ids, wanted).tolist()) == expected


def test_small_appends_and_removals_do_not_hash_every_id_again(monkeypatch):
    lookup, ids, hashed, build = IdLookup(), np.arange(10_000), [], id_lookup._Table.of
    monkeypatch.setattr(id_lookup._Table, "of", lambda some: hashed.append(len(some)) or build(some))
    lookup.find(ids, ids[:1])
    ids = np.append(ids, [-5, -6])
    assert lookup.find(ids, ids[-1:]).tolist() == [10_001]
    assert lookup.without(ids != 3).find(ids[ids != 3], np.array([3, 4, -6])).tolist() == [3, 10_000]
    assert hashed == [10_000, 2, 2]


def test_it_answers_when_there_is_no_memory_for_a_table(monkeypatch):
    def out_of_memory(*_):
        raise MemoryError

    lookup, ids = IdLookup(), np.arange(10) * 3
    lookup.find(ids, ids[:1])
    monkeypatch.setattr(id_lookup._Table, "of", out_of_memory)
    monkeypatch.setattr(id_lookup._Table, "without", out_of_memory)
    assert lookup.without(ids > 0).find(ids[1:], np.array([6, 7])).tolist() == [1]

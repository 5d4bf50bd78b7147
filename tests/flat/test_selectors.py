import faiss
import numpy as np
import pytest

from adaptive_index import faiss as swap
from adaptive_index.flat import swig
from tests import oracle
from tests.flat.support import IDS, QUERIES, ROWS, D, assert_exact, assert_same, expected_search, filled

CHOSEN = np.random.default_rng(0).choice(9000, 4000, replace=False)
BITS = np.packbits(np.isin(np.arange(2001), CHOSEN), bitorder="little")
READABLE = {
    "all": faiss.IDSelectorAll,
    "range": lambda: faiss.IDSelectorRange(150, 2000),
    "narrow range": lambda: faiss.IDSelectorRange(150, 153),
    "range past both ends": lambda: faiss.IDSelectorRange(-5, 2**62),
    "negative range": lambda: faiss.IDSelectorRange(-9, -2),
    "array": lambda: faiss.IDSelectorArray([-1, 7, 7, *CHOSEN]),
    "empty array": lambda: faiss.IDSelectorArray([]),
    "not": lambda: faiss.IDSelectorNot(faiss.IDSelectorRange(150, 2000)),
    "and": lambda: faiss.IDSelectorAnd(faiss.IDSelectorRange(150, 2000), faiss.IDSelectorArray(CHOSEN)),
}
SELECTORS = READABLE | {
    "bitmap shorter than the index": lambda: faiss.IDSelectorBitmap(BITS),
    "empty bitmap": lambda: faiss.IDSelectorBitmap(BITS[:0]),
    "batch": lambda: faiss.IDSelectorBatch(CHOSEN),
    "empty batch": lambda: faiss.IDSelectorBatch([]),
    "callback": lambda: faiss.PyCallbackIDSelector(lambda i: i % 2 == 0),
    "or": lambda: faiss.IDSelectorOr(faiss.IDSelectorBatch(CHOSEN), faiss.IDSelectorBitmap(BITS)),
    "xor": lambda: faiss.IDSelectorXOr(faiss.IDSelectorBatch(CHOSEN), faiss.IDSelectorNot(faiss.IDSelectorAll())),
}


def built(with_ids):
    if not with_ids:
        return filled(prepared=True), np.arange(len(ROWS))
    index = swap.IndexIDMap(swap.IndexFlatL2(D))
    index.add_with_ids(ROWS, IDS)
    index.prepare()
    return index, IDS


def assert_selects(index, rows, ids, selector, params=None):
    allowed = np.array([selector.is_member(int(i)) for i in ids])
    params = params or faiss.SearchParameters(sel=selector)
    assert_same(index.search(QUERIES, 5, params=params), expected_search(rows, QUERIES, 5, allowed=allowed, ids=ids))
    np.testing.assert_array_equal(index.range_search(QUERIES[:1], np.inf, params=params)[2], ids[allowed])
    return allowed


@pytest.mark.parametrize("with_ids", [False, True])
@pytest.mark.parametrize("make", SELECTORS.values(), ids=SELECTORS)
def test_every_selector_filters_and_removes_its_members(make, with_ids):
    (index, ids), selector = built(with_ids), make()
    allowed = assert_selects(index, ROWS, ids, selector)
    assert index.remove_ids(selector) == allowed.sum()
    assert_exact(index, ROWS[~allowed], ids=ids[~allowed] if with_ids else None)


@pytest.mark.parametrize("make", READABLE.values(), ids=READABLE)
def test_readable_selectors_are_not_asked_row_by_row(make, monkeypatch):
    monkeypatch.delattr(swig, "ask_selector")
    assert_selects(filled(), ROWS, np.arange(len(ROWS)), make())


def test_a_selector_known_only_as_the_base_class():
    selector = faiss.IDSelectorRange(5, 50)
    first, second = faiss.SearchParameters(sel=selector), faiss.SearchParametersIVF(nprobe=3)
    second.sel = first.sel
    assert_selects(filled(), ROWS, np.arange(len(ROWS)), selector, second)


def test_a_selector_changed_between_searches_is_read_afresh():
    index, positions, bits, banned = filled(), np.arange(len(ROWS)), BITS.copy(), set()
    span, bitmap = faiss.IDSelectorRange(0, 9), faiss.IDSelectorBitmap(bits)
    negation, other = faiss.IDSelectorNot(span), faiss.IDSelectorRange(0, 2900)
    selectors = [span, bitmap, negation, faiss.PyCallbackIDSelector(lambda i: i not in banned)]
    for _ in range(2):
        for selector in selectors:
            assert_selects(index, ROWS, positions, selector)
        span.imax, negation.sel, bits[:] = 500, other, ~bits
        banned.update(range(2000))


def test_a_batch_is_asked_once_until_the_index_changes(monkeypatch):
    (index, ids), selector, asked = built(with_ids=True), faiss.IDSelectorBatch(CHOSEN), []
    ask = swig.ask_selector
    monkeypatch.setattr(swig, "ask_selector", lambda *arguments: asked.append(1) or ask(*arguments))
    assert_selects(index, ROWS, ids, selector)
    assert len(asked) == 1
    assert_selects(index.index, ROWS, np.arange(len(ROWS)), selector)

    index.remove_ids(ids[:1])
    index.add_with_ids(ROWS[:1], ids[:1])
    rows, ids = np.roll(ROWS, -1, axis=0), np.roll(ids, -1)
    assert_selects(index, rows, ids, selector)

    vector = index.id_map
    assert_selects(index, rows, ids, selector)
    faiss.copy_array_to_vector(ids + 1, vector)
    assert_selects(index, rows, ids + 1, selector)


def test_a_bitmap_whose_length_is_given_in_bits():
    allowed = np.arange(len(ROWS)) % 3 == 0
    bits = np.packbits(allowed, bitorder="little")
    params = faiss.SearchParameters(sel=faiss.IDSelectorBitmap(len(ROWS), faiss.swig_ptr(bits)))
    assert_same(filled().search(QUERIES, 5, params=params), oracle.search(ROWS, QUERIES, 5, allowed=allowed))


def test_a_callback_may_read_the_index_and_may_raise_but_may_not_change_it():
    index = filled(ROWS[:50])

    def search_with(callback):
        return index.search(QUERIES, 3, params=faiss.SearchParameters(sel=faiss.PyCallbackIDSelector(callback)))

    found = search_with(lambda i: bool(index.reconstruct(i)[0] > 0))
    assert_same(found, oracle.search(ROWS[:50], QUERIES, 3, allowed=ROWS[:50, 0] > 0))
    with pytest.raises(KeyError):
        search_with({}.__getitem__)
    with pytest.raises(RuntimeError, match="inside one of its own searches"):
        search_with(lambda i: index.add(QUERIES))
    assert_exact(index, ROWS[:50])


def test_params_without_a_selector_or_of_the_wrong_type():
    assert_same(filled().search(QUERIES, 3, params=faiss.SearchParameters()), oracle.search(ROWS, QUERIES, 3))
    with pytest.raises(TypeError, match="SearchParameters"):
        filled().search(QUERIES, 3, params={"sel": None})

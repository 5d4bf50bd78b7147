import faiss
import numpy as np
import pytest

import adaptive_index as ai
from adaptive_index import faiss as swap
from adaptive_index.flat import swig
from tests import oracle
from tests.flat.support import (
    FAISS_VERSION,
    IDS,
    QUERIES,
    ROWS,
    D,
    assert_exact,
    assert_same,
    expected_search,
    filled,
    hands_over,
    with_rows,
)

CHOSEN = np.random.default_rng(0).choice(9000, 4000, replace=False)
BITS = np.packbits(np.isin(np.arange(2001), CHOSEN), bitorder="little")
READABLE = {
    "all": faiss.IDSelectorAll,
    "range": lambda: faiss.IDSelectorRange(150, 2000),
    "narrow range": lambda: faiss.IDSelectorRange(150, 153),
    "range past both ends": lambda: faiss.IDSelectorRange(-5, 2**62),
    "negative range": lambda: faiss.IDSelectorRange(-9, -2),
    "array": lambda: faiss.IDSelectorArray([-1, 7, 7, *CHOSEN]),
    "the swap's array": lambda: swap.IDSelectorArray([-1, 7, 7, *CHOSEN]),
    "the swap's array from a pointer": lambda: swap.IDSelectorArray(len(CHOSEN), faiss.swig_ptr(CHOSEN)),
    "not the swap's array": lambda: faiss.IDSelectorNot(swap.IDSelectorArray(CHOSEN)),
    "the swap's batch": lambda: swap.IDSelectorBatch([-1, 7, 7, *CHOSEN]),
    "the swap's empty batch": lambda: swap.IDSelectorBatch([]),
    "the swap's batch from a pointer": lambda: swap.IDSelectorBatch(len(CHOSEN), faiss.swig_ptr(CHOSEN)),
    "not the swap's batch": lambda: faiss.IDSelectorNot(swap.IDSelectorBatch(CHOSEN)),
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
@pytest.mark.parametrize("with_ids", [False, True])
def test_readable_selectors_are_not_asked_row_by_row(make, with_ids, monkeypatch):
    monkeypatch.delattr(swig, "ask_selector")
    index, ids = built(with_ids)
    assert_selects(index, ROWS, ids, make())


# A permutation of the positions, so that faiss reads inside the table however often it translates.
SMALL_IDS = np.random.default_rng(1).permutation(40)


def nested_selectors(table):
    span, batch = faiss.IDSelectorRange(5, 25), swap.IDSelectorBatch(SMALL_IDS[::3])
    bits = faiss.IDSelectorBitmap(np.packbits(SMALL_IDS % 3 == 0, bitorder="little"))
    leaves = [span, batch, bits, faiss.IDSelectorBatch(SMALL_IDS[::2]), faiss.IDSelectorArray(SMALL_IDS[:9])]
    leaves += [faiss.IDSelectorAll(), faiss.PyCallbackIDSelector(lambda i: i % 4 == 1)]
    translated = [faiss.IDSelectorTranslated(table, leaf) for leaf in leaves]
    simple = leaves + translated + [faiss.IDSelectorNot(each) for each in leaves + translated]
    kinds = faiss.IDSelectorAnd, faiss.IDSelectorOr, faiss.IDSelectorXOr
    pairs = [kind(left, right) for kind in kinds for left in (span, translated[1]) for right in simple]
    return simple + pairs + [faiss.IDSelectorTranslated(table, each) for each in translated + pairs[::7]]


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize("form", ["Flat", "IDMap,Flat", "IDMap2,Flat", "IDMap,Pad32,Flat", "Pad32,IDMap2,Flat"])
def test_every_selector_nested_too_picks_the_rows_that_it_picks_in_faiss(form):
    def outcome(module, selector):
        index, _ = with_rows(module.index_factory(D, form), ROWS[:40], SMALL_IDS)
        params = module.SearchParameters(sel=selector)
        found = sorted(index.search(QUERIES[:1], 40, params=params)[1].ravel())
        within = sorted(index.range_search(QUERIES[:1], 1e30, params=params)[2])
        return found, within, index.remove_ids(selector), sorted(index.search(QUERIES[:1], 40)[1].ravel())

    table = faiss.index_factory(D, "IDMap,Flat")
    table.add_with_ids(ROWS[:40], SMALL_IDS)
    for selector in nested_selectors(table.id_map):
        ours, theirs = outcome(swap, selector), outcome(faiss, selector)
        assert ours[1] == [each for each in theirs[0] if each >= 0]
        # Older releases translate twice in `range_search`, though not in `search`.
        assert ours == theirs if FAISS_VERSION >= (1, 16) else (ours[0], *ours[2:]) == (theirs[0], *theirs[2:])


@pytest.mark.parametrize("kind", [swap.IndexIDMap, swap.IndexIDMap2])
@pytest.mark.parametrize("ids", [10**12 + np.arange(40), np.arange(40)[::-1]], ids=["large", "descending"])
def test_a_translated_selector_is_not_translated_twice_in_a_search(kind, ids):
    index = kind(swap.IndexFlatL2(D))
    index.add_with_ids(ROWS[:40], ids)
    span, allowed = faiss.IDSelectorRange(int(ids.min()), int(ids.min()) + 3), ids < ids.min() + 3
    for holder in (index.id_map, index):
        typed = faiss.SearchParameters(sel=faiss.IDSelectorTranslated(holder, span))
        for params in (typed, faiss.SearchParameters(sel=typed.sel)):  # the second knows only the base class
            expected = expected_search(ROWS[:40], QUERIES, 5, allowed=allowed, ids=ids)
            assert_same(index.search(QUERIES, 5, params=params), expected)
            np.testing.assert_array_equal(index.range_search(QUERIES[:1], np.inf, params=params)[2], ids[allowed])
    assert not index._is_exposed()


def test_a_translation_outside_its_table_is_refused_unless_the_left_side_guards_it():
    index, ids = built(with_ids=True)
    selector = faiss.IDSelectorTranslated(index.id_map, faiss.IDSelectorAll())
    with pytest.raises(ai.InputError, match="3000 entries was asked about"):
        index.remove_ids(selector)
    with pytest.raises(ai.InputError, match="3000 entries was asked about"):
        index.search(QUERIES, 1, params=faiss.SearchParameters(sel=faiss.IDSelectorNot(selector)))
    assert_exact(index, ROWS, ids=ids)
    for fragile in (selector, faiss.PyCallbackIDSelector(lambda i: bool(IDS[i] % 2))):
        assert_selects(index, ROWS, ids, faiss.IDSelectorAnd(faiss.IDSelectorRange(0, 3000), fragile))
        assert_selects(index, ROWS, ids, faiss.IDSelectorOr(faiss.IDSelectorRange(3000, 10**6), fragile))


def test_the_swaps_batch_and_parameters_build_nothing_in_cpp_for_our_index(monkeypatch):
    (index, ids), chosen = built(with_ids=True), CHOSEN.copy()
    monkeypatch.delattr(swig.real, "IDSelectorBatch")
    params = swap.SearchParameters(sel=swap.IDSelectorBatch(chosen))
    chosen[:] = 0  # the selector has its own copy
    expected = expected_search(ROWS, QUERIES, 5, allowed=np.isin(ids, CHOSEN), ids=ids)
    assert_same(index.search(QUERIES, 5, params=params), expected)


def test_the_swaps_batch_and_parameters_work_with_faisss_indexes():
    index, _ = with_rows(faiss.index_factory(D, "IVF4,Flat"))
    index.nprobe, flat = 4, with_rows(faiss.IndexFlatL2(D))[0]
    selector = swap.IDSelectorBatch(np.argwhere(np.arange(len(ROWS)) % 5 == 0))
    params = swap.SearchParameters(sel=selector)
    expected = oracle.search(ROWS, QUERIES, 3, allowed=np.arange(len(ROWS)) % 5 == 0)[1]
    np.testing.assert_array_equal(flat.search(QUERIES, 3, params=params)[1], expected)
    ivf_params = swap.SearchParametersIVF(sel=selector, nprobe=4)
    np.testing.assert_array_equal(index.search(QUERIES, 3, params=ivf_params)[1], expected)
    params.sel = swap.IDSelectorBatch([7])
    assert flat.search(QUERIES[:1], 2, params=params)[1].tolist() == [[7, -1]]
    params.sel = None
    np.testing.assert_array_equal(flat.search(QUERIES, 3, params=params)[1], oracle.search(ROWS, QUERIES, 3)[1])
    assert index.remove_ids(selector) == len(ROWS) // 5
    assert isinstance(ivf_params, swap.SearchParameters)
    assert isinstance(faiss.IDSelectorBatch([1]), swap.IDSelectorBatch)


def test_the_swaps_batch_and_parameters_refuse_what_faisss_refuse():
    with pytest.raises(TypeError):
        swap.IDSelectorBatch(2, faiss.swig_ptr(np.zeros(2, np.int32)))
    with pytest.raises(TypeError, match="sel must be"):
        swap.SearchParameters(sel=[1, 2])
    with pytest.raises(AssertionError, match="nprobe"):
        swap.SearchParameters(nprobe=3)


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


@hands_over
@pytest.mark.parametrize("way", ["assignment", "pointer", "C++"])
def test_the_swaps_batch_sees_ids_that_were_changed_by_hand(way):
    index, ids = built(with_ids=True)
    assert_selects(index, ROWS, ids, swap.IDSelectorBatch(CHOSEN))
    other = faiss.index_factory(D, "IDMap,Flat")
    other.add_with_ids(ROWS, ids + 1)
    if way == "assignment":
        index.id_map = other.id_map
    else:
        vector = (index if way == "pointer" else faiss.downcast_index(index)).id_map
        memory = faiss.rev_swig_ptr(vector.data(), len(ids))
        assert_selects(index, ROWS, ids, swap.IDSelectorBatch(CHOSEN))
        memory += 1
    assert_selects(index, ROWS, ids + 1, swap.IDSelectorBatch(CHOSEN))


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

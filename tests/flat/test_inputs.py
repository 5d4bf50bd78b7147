import platform
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import adaptive_index as ai
from adaptive_index import faiss as swap
from tests import oracle
from tests.engine.runtime.test_searches import FLUSH_BITS, flushing_to_zero
from tests.flat.support import QUERIES, ROWS, D, assert_exact, assert_same, filled, stored_rows, with_rows

WHOLE = np.random.default_rng(0).integers(0, 100, (40, D))


def unaligned(x):
    return np.frombuffer(b"\0" + x.astype(np.float32).tobytes(), np.float32, offset=1).reshape(x.shape)


FORMS = {
    "list": np.ndarray.tolist,
    "list of arrays": list,
    "frame": pd.DataFrame,
    "nullable frame": lambda x: pd.DataFrame(x).convert_dtypes(),
    "masked array": np.ma.array,
    "fortran": lambda x: np.asfortranarray(x, np.float32),
    "strided": lambda x: np.repeat(x.astype(np.float32), 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].astype(np.float32)[::-1],
    "unaligned and read-only": unaligned,
    **{code: lambda x, code=code: x.astype(code) for code in ("f2", "f8", "g", ">f4", ">f8", "u1", "i1", ">i4", "O")},
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_array_like_gives_the_answer_of_clean_input(form):
    index = ai.AdaptiveFlatIndex(np.int64(D), np.int32(ai.METRIC_L2))
    index.add(form(WHOLE))
    assert_same(index.search(form(WHOLE[:3]), np.uint8(4)), oracle.search(WHOLE, WHOLE[:3], 4))


def test_float64_is_rounded_to_float32_so_a_row_finds_itself_at_zero():
    precise = np.random.default_rng(0).normal(size=(30, D))
    distances, ids = filled(precise).search(precise, 1)
    assert (distances == 0).all()
    assert (ids.ravel() == np.arange(30)).all()


def test_add_copies():
    rows = ROWS.copy()
    index = filled(rows)
    rows[:] = 0
    assert_exact(index, ROWS)


# The exception types are the ones that faiss raises for these.
BAD_VECTORS = [
    (np.zeros((2, D + 1)), AssertionError, f"{D + 1} columns.*d = {D}"),
    (np.zeros(D), ValueError, rf"\({D},\).*reshape"),
    (np.zeros((1, 2, D)), ValueError, rf"\(1, 2, {D}\)"),
    (np.full((1, D), "cat"), ValueError, "cat"),
    (np.full((1, D), {}), TypeError, "dict"),
    (np.zeros((1, D), complex), TypeError, "complex128"),
    (np.zeros((1, D), "M8[s]"), TypeError, "datetime64"),
    ([[1.0] * D, [1.0]], ValueError, "inhomogeneous"),
    (scipy.sparse.csr_array((2, D)), ValueError, "dense.*csr_array"),
    (None, TypeError, "NoneType"),
]


@pytest.mark.parametrize(("bad", "kind", "message"), BAD_VECTORS)
def test_bad_vectors_are_described_and_change_nothing(bad, kind, message):
    index = filled()
    for call in (index.add, index.train):
        with pytest.raises(kind, match=message):
            call(bad)
    for call in (index.search, index.range_search, index.search_and_reconstruct, index.assign, index.explain):
        with pytest.raises(kind, match=message):
            call(bad, 1)
    assert_exact(index, ROWS)


@pytest.mark.parametrize(
    ("k", "kind"), [(0, AssertionError), (-3, AssertionError), (2.5, TypeError), (None, TypeError)]
)
def test_a_bad_k_is_quoted(k, kind):
    with pytest.raises(kind, match=f"k must be .*, not {k}"):
        filled().search(QUERIES, k)


@pytest.mark.parametrize(
    ("distances", "kind"),
    [
        (np.empty((4, 2), np.float32), AssertionError),
        (np.empty((4, 3)), TypeError),
        (np.broadcast_to(np.float32(0), (4, 3)), ValueError),
        ([[np.float32(0)] * 3] * 4, TypeError),
    ],
)
def test_a_bad_output_array_is_refused_before_any_is_written(distances, kind):
    ids = np.full((4, 3), 77)
    with pytest.raises(kind, match=r"D must be a writable float32 array of shape \(4, 3\)"):
        filled().search(QUERIES, 3, D=distances, I=ids)
    assert (ids == 77).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"d": -1}, "d must be at least 0, not -1"),
        ({"d": 2**31}, "d must be at most"),
        ({"d": 3.0}, "not 3.0"),
        ({"metric": "l2"}, "metric must be an integer, not 'l2'"),
        ({"rotation": "svd"}, "'pca'.*not 'svd'"),
        ({"ordering": "best"}, "'best'.*adaptive.*variance"),
    ],
)
def test_bad_settings_are_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        ai.AdaptiveFlatIndex(**{"d": D} | options)


@pytest.mark.parametrize("ids", [[0, 2], (2, 0), {0, 2}, range(0, 3, 2), np.array([0.0, 2.0]), np.array([0, 2], ">u2")])
def test_ids_may_be_any_sequence(ids):
    index = filled()
    assert index.remove_ids([]) == 0
    assert index.remove_ids(ids) == 2
    assert_exact(index, np.delete(ROWS, [0, 2], axis=0))


def test_large_ids_in_a_list_of_mixed_types_keep_every_bit():
    index, ids = swap.IndexIDMap2(swap.IndexFlatL2(D)), [np.uint64(2**62 + 1), np.int64(2**62 + 3), 5]
    index.add_with_ids(ROWS[:3], ids)
    assert index.assign(ROWS[:3]).ravel().tolist() == [2**62 + 1, 2**62 + 3, 5]
    assert index.remove_ids([*ids[1:], np.uint64(2**62)]) == 2


def test_numpy_integers_are_taken_by_keyword_too():
    np.testing.assert_array_equal(filled().reconstruct_n(n0=np.int64(1), ni=np.int32(2)), ROWS[1:3])


@pytest.mark.parametrize("ids", [None, ["one"], [None], [1j], [np.nan], [2**70], [2**63 + 1, 0], [[1], [2, 3]]])
def test_bad_ids_remove_nothing(ids):
    index = filled()
    with pytest.raises(AssertionError, match="x must be"):
        index.remove_ids(ids)
    assert index.ntotal == len(ROWS)


def ids_selected_by(index, selector):
    found = index.search(QUERIES[:1], index.ntotal, params=swap.SearchParameters(sel=selector))[1]
    return sorted(found[found >= 0].tolist())


IS_CHOSEN = np.isin(np.arange(9), [2, 5, 7])
CLEAR_IDS = {
    "where": np.where(IS_CHOSEN),
    "argwhere": np.argwhere(IS_CHOSEN),
    "one row": [[2, 5, 7]],
    "whole floats": np.float32([2, 5, 7]),
    "mixed": [2.0, np.uint64(5), Decimal(7)],
    "digits": np.array(["2", "5", "7"]),
    "strided": np.array([2, 0, 5, 0, 7])[::2],
    "series": pd.Series([2, 5, 7], dtype="Int64"),
}


@pytest.mark.parametrize("given", CLEAR_IDS.values(), ids=CLEAR_IDS)
def test_ids_that_leave_no_doubt_mean_the_same_on_every_way_in(given):
    index = filled(ROWS[:9])
    for selector in (swap.IDSelectorArray, swap.IDSelectorBatch):
        assert ids_selected_by(index, selector(given)) == [2, 5, 7]
    index.update_vectors(given, QUERIES[:3])
    assert_same([index.reconstruct_batch(given), index.reconstruct_n()[IS_CHOSEN]], [QUERIES[:3]] * 2)
    assert index.remove_ids(given) == 3
    assert_exact(index, ROWS[:9][~IS_CHOSEN])
    mapped = swap.index_factory(D, "IDMap,Flat")
    mapped.add_with_ids(ROWS[:3], given)
    assert_exact(mapped, ROWS[:3], ids=[2, 5, 7])


DOUBTFUL_IDS = {
    "matrix": ([[0, 1], [2, 3]], r"flat sequence.*\(2, 2\)"),
    "coordinates": (np.where(np.eye(2)), "flat sequence"),
    "fraction": (np.array([0, 1.7, 2, 3]), "not 1.7"),
    "fraction in a list": ([0, 1, 2, Decimal("3.5")], "not 3.5"),
    "nan": (np.array([0, 1, 2, np.nan]), "not nan"),
    "infinity": (np.array([0, 1, 2, np.inf]), "not inf"),
    "unsigned": (np.uint64([0, 1, 2, 2**63]), "not 9223372036854775808.*view"),
    "rounded float32": (np.float32([0, 1, 2, 2**24 + 1]), "float32 may have rounded"),
    "rounded float64": ([0, 1, 2, float(2**53 + 1)], "float64 may have rounded"),
    "a boolean among them": ([0, True, 2, 3], "not booleans"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("given", "message"), DOUBTFUL_IDS.values(), ids=DOUBTFUL_IDS)
@pytest.mark.parametrize("form", ["Flat", "IDMap,Flat", "IDMap2,Pad24,Flat"])
def test_ids_that_would_be_changed_are_refused_on_every_way_in(form, given, message):
    index, ids = with_rows(swap.index_factory(D, form), ROWS[:4], np.arange(4))
    calls = [index.remove_ids, index.reconstruct_batch, swap.IDSelectorArray, swap.IDSelectorBatch]
    calls += [index.reconstruct, index.reconstruct_n, lambda ids: index.update_vectors(ids, QUERIES)]
    if form == "Flat":
        calls.append(index.permute_entries)
    else:
        calls += [partial(index.add_with_ids, QUERIES), partial(index.add_sa_codes, QUERIES.view(np.uint8))]
    for call in calls:
        with pytest.raises(ai.InputError, match=message):
            call(given)
    assert_exact(index, ROWS[:4], ids=ids)


def test_a_set_is_taken_only_where_order_does_not_matter():
    index, ids = with_rows(swap.index_factory(D, "IDMap,Flat"), ROWS[:9], np.arange(9))
    for selector in (swap.IDSelectorArray, swap.IDSelectorBatch):
        assert ids_selected_by(index, selector({7, 8})) == [7, 8]
    calls = [index.reconstruct_batch, partial(index.add_with_ids, QUERIES[:2]), filled(ROWS[:2]).permute_entries]
    for call in (*calls, lambda ids: index.update_vectors(ids, QUERIES[:2])):
        with pytest.raises(ai.InputError, match="a set is not"):
            call({7, 8})
    assert_exact(index, ROWS[:9], ids=ids)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_merge_that_would_wrap_an_id_is_refused(sign):
    index, other = (swap.index_factory(D, "IDMap,Flat") for _ in range(2))
    other.add_with_ids(ROWS[:1], [sign * (2**62 + 1)])
    with pytest.raises(ai.InputError, match="out of the range"):
        index.merge_from(other, sign * 2**62)
    index.merge_from(other, -sign * 2**62)
    assert_exact(index, ROWS[:1], ids=[sign])


@pytest.mark.parametrize("form", ["Flat", "SQfp16", "Pad24,Flat"])
def test_a_read_only_mapping_is_refused_as_an_output(form, tmp_path):
    index, _ = with_rows(swap.index_factory(D, form))
    codes = index.sa_encode(ROWS[:2])
    for call, result in [
        (partial(index.reconstruct, 0), index.reconstruct(0)),
        (partial(index.reconstruct_n, 0, 2), index.reconstruct_n(0, 2)),
        (partial(index.sa_encode, ROWS[:2]), codes),
        (partial(index.sa_decode, codes), index.reconstruct_n(0, 2)),
    ]:
        np.save(tmp_path / "output.npy", output := np.zeros_like(result))
        with pytest.raises(ai.InputError, match="not a read-only memmap"):
            call(np.load(tmp_path / "output.npy", mmap_mode="r"))
        assert call(output) is output
        np.testing.assert_array_equal(output, result)


@pytest.mark.skipif(not FLUSH_BITS or platform.libc_ver()[0] != "glibc", reason="sets the mode through glibc")
@pytest.mark.parametrize("form", ["Flat", "IDMap,Flat", "L2norm,Flat", "SQbf16"])
def test_flush_to_zero_changes_no_row_query_or_radius(form):
    rows, radius = 1e-40 * (1 + WHOLE), np.float32(1e-44)

    def answers():
        index, ids = with_rows(swap.index_factory(D, form), rows)
        index.update_vectors(ids[:2], rows[[1, 0]])
        return stored_rows(index), *index.search(rows, 2), *index.range_search(rows[:1], radius)

    with flushing_to_zero():
        found = answers()
    assert found[0].all()
    assert_same(found, answers())


MASK = np.array([False, False, False, True])
MASKS = {
    "array": MASK,
    "list": MASK.tolist(),
    "list of numpy's booleans": list(MASK),
    "objects": MASK.astype(object),
    "series": pd.Series(MASK, index=[9, 8, 7, 6]),
    "nullable series": pd.Series(MASK, dtype="boolean"),
}


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
@pytest.mark.parametrize("form", ["Flat", "IDMap,Flat", "IDMap2,Pad24,Flat"])
def test_a_mask_is_refused_wherever_ids_are_taken(form, mask):
    index, ids = with_rows(swap.index_factory(D, form), ROWS[:4], np.arange(4))
    calls = [index.remove_ids, index.reconstruct_batch, swap.IDSelectorArray, swap.IDSelectorBatch]
    calls.append(lambda mask: index.reconstruct(next(iter(mask))))
    if form == "Flat":
        calls.append(index.permute_entries)
    else:
        calls.append(lambda mask: index.add_with_ids(QUERIES, mask))
        calls.append(lambda mask: index.add_sa_codes(QUERIES.view(np.uint8), mask))
    for call in calls:
        with pytest.raises(ai.InputError, match=r"not booleans.*flatnonzero"):
            call(mask)
    assert_exact(index, ROWS[:4], ids=ids)

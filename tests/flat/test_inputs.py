import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import adaptive_index as ai
from adaptive_index import faiss as swap
from tests import oracle
from tests.flat.support import QUERIES, ROWS, D, assert_exact, assert_same, filled, with_rows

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


@pytest.mark.parametrize("ids", [3, [[1]], ["one"], [None], [1j], [np.nan], [2**70], [2**63 + 1, 0]])
def test_bad_ids_remove_nothing(ids):
    index = filled()
    with pytest.raises(AssertionError, match="x must be"):
        index.remove_ids(ids)
    assert index.ntotal == len(ROWS)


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

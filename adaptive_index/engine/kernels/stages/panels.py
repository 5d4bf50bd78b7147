"""The matrix product of all batch filters: rows side by side in a panel, multiplied with six queries at a time.

A panel holds 32-bit words, each a float or four 8-bit codes. It is cut into slices of SLICE rows. A slice has the first
word of all its rows, and then the second, and so on, so that one load serves many rows and needs no sum across lanes.
"""

import numpy as np

from ..arguments import IntMatrix, Struct, aligned_empty, aligned_zeros
from ..coding import LARGEST_CODE, LEAST_STEP, LONGEST_QUERY_HALF, STRETCH, round_to_bytes, step_for_halves
from ..language import HAS_SHORT_SUMS, LANES, LARGEST_QUERY_CODE, SLICE, Lanes, inlined, padded, products, simd, views
from ..segments import WORD
from ..tuning import GROUP

# Short sums are widened after each stretch. Others never need to be.
_WORDS_SUMMED = STRETCH // WORD if HAS_SHORT_SUMS else 2**20


class CodedQueries(Struct):
    words: IntMatrix  # (queries padded to a group, words)
    starts: IntMatrix  # for each query and stretch: where its sums start, so as to cancel the bias of the rows' codes


def new_coded_queries(queries: int, width: int) -> CodedQueries:
    count = padded(queries, GROUP)
    words = aligned_zeros((count, padded(width) // WORD), np.int32)
    return CodedQueries(words, np.zeros((count, -(-width // (WORD * _WORDS_SUMMED))), np.int32))


def new_panel(rows: int, words: int, dtype: type) -> np.ndarray:
    """An odd number of words spreads the slices' first ones over the whole cache."""
    return aligned_empty((padded(rows, 4 * LANES) // SLICE, (padded(words, 4) + 1) * SLICE), dtype)


@inlined
def store_words(panel: np.ndarray, row: int, word: int, four: tuple[Lanes, ...]) -> None:
    """Store four words of 16 rows."""
    target, start = panel[row // SLICE], word * SLICE + row % SLICE
    simd.store(target, start, four[0])
    simd.store(target, start + SLICE, four[1])
    simd.store(target, start + 2 * SLICE, four[2])
    simd.store(target, start + 3 * SLICE, four[3])


@inlined
def store_codes(panel: np.ndarray, row: int, word: int, four: tuple[Lanes, ...]) -> None:
    biased = products.as_factors
    store_words(panel, row, word, (biased(four[0]), biased(four[1]), biased(four[2]), biased(four[3])))


@inlined
def code_query(values: np.ndarray, size: int, largest: float, coded: CodedQueries, member: int) -> tuple[float, float]:
    """Round `size` values, which are padded with zeros. Return the step, and their distance from the codes."""
    least = max(largest / LARGEST_QUERY_CODE, LEAST_STEP)
    step = np.float32(max(least, step_for_halves(values, size, LONGEST_QUERY_HALF)) if HAS_SHORT_SUMS else least)
    words, count = coded.words[member], (size + WORD - 1) // WORD
    errors, _ = round_to_bytes(values, size, step, views.viewed_as(words, np.int8))
    zero_codes = products.as_factors(simd.repeat(np.int32(0)))
    for start in range(0, count, _WORDS_SUMMED):
        sums, stop = simd.repeat(np.int32(0)), min(start + _WORDS_SUMMED, count)
        for first in range(start, stop, LANES):
            sums = products.partial_products(sums, zero_codes, simd.load_first(words, first, stop - first))
        coded.starts[member, start // _WORDS_SUMMED] = products.negated_total(sums)
    return np.float64(step), step * np.sqrt(np.float64(errors))


@inlined
def row_step(values: np.ndarray, size: int, largest: float, longest_half: float) -> float:
    """Return the step of a row's codes. A `longest_half` of zero sets no limit."""
    step = max(largest / LARGEST_CODE, LEAST_STEP)
    return max(step, step_for_halves(values, size, longest_half)) if longest_half else step


@inlined
def multiply(rows: np.ndarray, queries: np.ndarray, start: int, stop: int, sums: tuple[Lanes, ...]) -> tuple:
    """Add to each of six sums the products of some words of a slice with one of the first six queries."""
    a, b, c, d, e, f = sums
    for word in range(start, stop):
        words = simd.load(rows, word * SLICE, SLICE)
        a = products.accumulate(a, words, queries[0, word])
        b = products.accumulate(b, words, queries[1, word])
        c = products.accumulate(c, words, queries[2, word])
        d = products.accumulate(d, words, queries[3, word])
        e = products.accumulate(e, words, queries[4, word])
        f = products.accumulate(f, words, queries[5, word])
    return a, b, c, d, e, f


@inlined
def _multiply_stretch(rows: np.ndarray, coded: CodedQueries, first: int, start: int, stop: int) -> tuple[Lanes, ...]:
    starts, at, each = coded.starts[first:], start // _WORDS_SUMMED, simd.repeat
    a, b, c = each(starts[0, at], SLICE), each(starts[1, at], SLICE), each(starts[2, at], SLICE)
    d, e, f = each(starts[3, at], SLICE), each(starts[4, at], SLICE), each(starts[5, at], SLICE)
    a, b, c, d, e, f = multiply(rows, coded.words[first:], start, stop, (a, b, c, d, e, f))
    whole = products.whole_sums
    return whole(a), whole(b), whole(c), whole(d), whole(e), whole(f)


@inlined
def multiply_codes(rows: np.ndarray, coded: CodedQueries, first: int, width: int) -> tuple[Lanes, ...]:
    """Return the exact products of a slice with the six queries from `first` on, over the width they were coded for.

    That is at most WIDEST_PRODUCT. The bias may wrap the sums on the way, and cancels in the end.
    """
    count = (width + WORD - 1) // WORD
    a, b, c, d, e, f = _multiply_stretch(rows, coded, first, 0, min(count, _WORDS_SUMMED))
    if HAS_SHORT_SUMS:
        for start in range(_WORDS_SUMMED, count, _WORDS_SUMMED):
            more = _multiply_stretch(rows, coded, first, start, min(start + _WORDS_SUMMED, count))
            a, b, c, d, e, f = a + more[0], b + more[1], c + more[2], d + more[3], e + more[4], f + more[5]
    return a, b, c, d, e, f

"""Moves rows and queries to their centres before they are multiplied, lest a common offset swamp their differences."""

from typing import Annotated

import numpy as np

from ..arguments import DoubleMatrix, Doubles, FloatMatrix, Floats, Struct, aligned_zeros
from ..distance import LARGEST_SQUARE, product_query_factor, product_query_terms, product_row_terms
from ..language import LANES, Lanes, inlined, padded, simd, subroutine, views
from ..metrics import is_similarity
from ..rows import Span, doubles_of, floats_of, holds_doubles, load_doubles, load_some, row_at
from ..scoring import Problem
from ..tuning import GROUP

_SAMPLE = 27

# score = slope * (row's term - 2 offsets' product) + intercept, give or take slope times the margins of row and query.
QUERY_TERMS = np.dtype(
    [
        ("slope", np.float64),
        ("intercept", np.float64),  # NaN for a query that no product can bound
        ("margin", np.float64),
        ("length", np.float64),  # of the offset
        ("largest", np.float64),  # of its magnitudes
    ]
)


class CentredQueries(Struct):
    offsets: FloatMatrix  # (queries padded to a group, padded d)
    terms: Annotated[np.ndarray, QUERY_TERMS, 1]
    row_centre: Doubles
    narrow_row_centre: Floats  # the same numbers, unless the rows hold doubles
    query_centre: Floats  # of the queries' directions, where only those matter
    sample: DoubleMatrix  # scratch


def new_centred_queries(queries: int, d: int) -> CentredQueries:
    return CentredQueries(
        offsets=aligned_zeros((padded(queries, GROUP), padded(d)), np.float32),
        terms=np.empty(queries, QUERY_TERMS),
        row_centre=np.zeros(padded(d)),
        narrow_row_centre=aligned_zeros(padded(d), np.float32),
        query_centre=aligned_zeros(padded(d), np.float32),
        sample=np.empty((_SAMPLE, padded(d))),
    )


@inlined
def _median(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return simd.larger(simd.smaller(a, b), simd.smaller(simd.larger(a, b), c))


@inlined
def _mean_of_medians(sample: np.ndarray, start: int) -> Lanes:
    sums = simd.repeat(0.0)
    for i in range(0, 9, 3):
        a, b, c = simd.load(sample[i], start), simd.load(sample[i + 1], start), simd.load(sample[i + 2], start)
        sums = sums + _median(a, b, c)
    return sums * (1 / 3)


@subroutine
def _find_centre(sample: np.ndarray, centre: np.ndarray) -> None:
    """Find a finite centre that a few outliers do not move."""
    for j in range(0, len(centre), LANES):
        middle = _median(_mean_of_medians(sample, j), _mean_of_medians(sample[9:], j), _mean_of_medians(sample[18:], j))
        simd.store(centre, j, simd.if_positive(simd.magnitude(middle) * -1 + 1e38, middle, 0.0))


@inlined
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    sums = simd.repeat(0.0)
    for j in range(0, len(a), LANES):
        sums = simd.multiply_add(simd.load(a, j), simd.load(b, j), sums)
    return simd.total(sums)


@subroutine
def take_cluster(problem: Problem, members: np.ndarray, spare: np.ndarray) -> int:
    """If many members lie far nearer to the first than the rest do, move them to the front. Return how many go first.

    About one centre for all, bytes could not tell the rows of such a cluster apart.
    """
    queries, tuning, leader = problem.queries, problem.tuning, problem.queries[members[0]]
    squares, leader_square, mean, near = views.viewed_as(spare, np.float64), _dot(leader, leader), 0.0, 0
    for i in range(len(members)):
        query = queries[members[i]]
        squares[i] = _dot(query, query) - 2 * _dot(query, leader) + leader_square
        mean += squares[i] / len(members)
    limit, others = tuning.cluster_share * mean, 0
    for i in range(len(members)):
        near += squares[i] < limit
    if near < max(tuning.fewest_in_a_cluster, len(members) // 8):
        return len(members)
    for i in range(len(members)):
        if squares[i] < limit:
            members[i - others] = members[i]
        else:
            spare[others], others = members[i], others + 1
    for i in range(others):
        members[near + i] = spare[i]
    return near


@subroutine
def choose_centres(problem: Problem, members: np.ndarray, span: Span, centred: CentredQueries) -> None:
    """Rows and queries share the queries' centre, unless the queries count by their direction alone."""
    kind, sample, centre = problem.scoring.kind, centred.sample, centred.row_centre
    for i in range(_SAMPLE):
        query = problem.queries[members[i * 7919 % len(members)]]
        factor = product_query_factor(kind, _dot(query, query))
        for j in range(0, len(query), LANES):
            simd.store(sample[i], j, simd.load(query, j) * factor)
    _find_centre(sample, centre)
    if is_similarity(kind):
        shrink = 1 / max(np.sqrt(_dot(centre, centre)), 1.0)
        for j in range(len(centre)):
            centred.query_centre[j] = centre[j] * shrink
        for i in range(_SAMPLE):
            row = row_at(span, i * (span.stop - span.start) // _SAMPLE)
            for j in range(0, len(centre), LANES):
                simd.store(sample[i], j, load_doubles(problem.rows, row, j))
        _find_centre(sample, centre)
    for j in range(len(centre)):
        centred.narrow_row_centre[j] = centre[j]
        if not holds_doubles(problem.rows):
            centre[j] = centred.narrow_row_centre[j]


@subroutine
def centre_queries(problem: Problem, members: np.ndarray, centred: CentredQueries) -> None:
    kind, allow, row_centre = problem.scoring.kind, problem.allow, centred.row_centre
    length = np.sqrt(_dot(row_centre, row_centre))
    for member in range(len(members)):
        query, target, terms = problem.queries[members[member]], centred.offsets[member], centred.terms[member]
        factor = product_query_factor(kind, _dot(query, query))
        squares, largest = simd.repeat(0.0), simd.repeat(np.float32(0))
        for j in range(0, len(query), LANES):
            own_centre = simd.convert(simd.load(centred.query_centre, j), np.float64)
            offset = simd.load(query, j) * factor - (own_centre if is_similarity(kind) else simd.load(row_centre, j))
            simd.store(target, j, simd.convert(offset, np.float32))
            squares = simd.multiply_add(offset, offset, squares)
            largest = simd.larger(simd.magnitude(simd.load(target, j)), largest)
        square, along = simd.total(squares), _dot(query, row_centre)
        terms.slope, terms.intercept, terms.margin = product_query_terms(kind, factor, square, along, length, allow)
        terms.length, terms.largest = np.sqrt(square), simd.largest(largest)
        if not square < LARGEST_SQUARE:
            terms.slope, terms.intercept, terms.length, terms.largest = 1.0, np.nan, 0.0, 0.0
            for j in range(len(target)):
                target[j] = 0


@inlined
def centre_row(problem: Problem, row: int, centred: CentredQueries, offset: np.ndarray) -> tuple[float, float, float]:
    """Write a row's padded offset. Return its term, its margin and its largest magnitude.

    A row that no product can bound gets an offset of zeros and an infinite margin.
    """
    rows, kind, allow = problem.rows, problem.scoring.kind, problem.allow
    squares = alongs = largest = simd.repeat(np.float32(0))
    values = offset if holds_doubles(rows) else floats_of(rows, row, 0, offset)
    for j in range(0, rows.d, LANES):
        if holds_doubles(rows):
            wide = load_some(doubles_of(rows, row), j, rows.d - j) - simd.load(centred.row_centre, j)
            some = simd.convert(wide, np.float32)
        else:
            some = load_some(values, j, rows.d - j) - simd.load(centred.narrow_row_centre, j)
        simd.store(offset, j, some)
        squares, largest = simd.multiply_add(some, some, squares), simd.larger(simd.magnitude(some), largest)
        alongs = simd.multiply_add(some, simd.load(centred.query_centre, j), alongs)
    square = np.float64(simd.total(squares))
    if not square < LARGEST_SQUARE:
        for j in range(len(offset)):
            offset[j] = 0
        return 0.0, np.inf, 0.0
    term, margin = product_row_terms(kind, square, np.float64(simd.total(alongs)), allow)
    return term, margin, np.float64(simd.largest(largest))

"""The plain scan, which needs no preparation and reads every coordinate.

Its filter is float32 arithmetic: a sum row by row for a few queries, and a matrix product for more.
"""

from typing import Annotated, NamedTuple

import numpy as np

from ..kernels import simd
from ..kernels.arrays import Doubles, FloatMatrix, Floats, Longs
from ..kernels.collecting import READ, VERIFIED, Collector, must_stop, offer
from ..kernels.groups import PLAIN_KERNELS
from ..kernels.products import FLOAT_TILE_LANES
from ..kernels.scoring import Problem, load_row, load_row_end, prefetch_row, rows_ahead, score, score_without_bounds
from ..kernels.simd import LANES, Lanes
from ..layout.allowances import Allowances
from ..layout.basis import median_row
from ..metric import INNER_PRODUCT, L2
from ..runtime.compiling import step

_GROUP = 6  # rows multiplied at once, in registers
_STAGE = 16 * _GROUP  # rows copied at once, to stay in cache while every query passes
LARGEST_SQUARE = 1e36  # beyond this squared length a float32 product may overflow, so nothing is filtered
NO_IDS = np.empty(0, np.int64)


class Span(NamedTuple):
    """Rows `ids[start:stop]`, or with no ids rows `start` to `stop`."""

    start: int
    stop: int
    ids: Longs = NO_IDS

    def part(self, part: int, parts: int) -> "Span":
        size = self.stop - self.start
        return Span(self.start + size * part // parts, self.start + size * (part + 1) // parts, self.ids)


@step
def _row_at(span: Span, position: int) -> int:
    return span.ids[position] if len(span.ids) else position


@step
def _prefetch_ahead(problem: Problem, span: Span, position: int) -> None:
    prefetch_row(problem.rows, _row_at(span, min(position + rows_ahead(problem.rows.d), span.stop - 1)))


@PLAIN_KERNELS.kernel
def score_every_row(problem: Problem, queries: Longs, span: Span, collector: Collector) -> None:
    """The scan for the metrics that have no bounds."""
    stage = 1 + 4096 // problem.rows.d
    for start in range(span.start, span.stop, stage):
        if must_stop(collector):
            return
        for query in queries:
            for position in range(start, min(start + stage, span.stop)):
                row = _row_at(span, position)
                offer(collector, query, score_without_bounds(problem, query, row), row)
    collector.counters[VERIFIED] += len(queries) * (span.stop - span.start)
    collector.counters[READ] += len(queries) * (span.stop - span.start) * problem.rows.d


@PLAIN_KERNELS.kernel
def filter_by_sums(
    problem: Problem, queries: Longs, span: Span, allow: Allowances, narrowed: Floats, collector: Collector
) -> None:
    """The scan for a few queries. `narrowed` is room for one of them in float32."""
    d, verified = problem.rows.d, 0
    stage = 1 + (2**20 if len(queries) == 1 else 2**15) // d
    for start in range(span.start, span.stop, stage):
        if must_stop(collector):
            return
        for query in queries:
            length = _narrow(problem, query, narrowed)
            limit = _sum_limit(collector.thresholds[query], allow)
            for position in range(start, min(start + stage, span.stop)):
                if len(span.ids):  # the processor foresees consecutive rows by itself
                    _prefetch_ahead(problem, span, position)
                row = _row_at(span, position)
                if not (length >= 0 and _float32_bound(problem, narrowed, length, row, allow) > limit):
                    offer(collector, query, score(problem, query, row), row)
                    limit, verified = _sum_limit(collector.thresholds[query], allow), verified + 1
    collector.counters[VERIFIED] += verified
    collector.counters[READ] += len(queries) * (span.stop - span.start) * d


@step
def _narrow(problem: Problem, query: int, narrowed: np.ndarray) -> float:
    """Copy the query in float32 and return its length, or NaN unless float32 holds both it and the rows."""
    squares = changes = simd.repeat(0.0)
    for j in range(0, problem.rows.d, LANES):
        values = simd.load(problem.queries[query], j)
        simd.store(narrowed, j, simd.convert(values, np.float32))
        changes = changes + simd.magnitude(values - simd.convert(simd.load(narrowed, j), np.float64))
        squares = simd.multiply_add(values, values, squares)
    fits = simd.total(changes) == 0 and simd.total(squares) < LARGEST_SQUARE and len(problem.rows.floats) > 0
    return np.sqrt(simd.total(squares)) if fits else np.nan


@step
def _sum_limit(threshold: float, allow: Allowances) -> float:
    """An overflowed sum is infinite, so a threshold that it might be within drops nothing."""
    return threshold + allow.summing * abs(threshold) + allow.underflow if threshold < LARGEST_SQUARE else np.inf


@step
def _float32_bound(problem: Problem, query: np.ndarray, length: float, row: int, allow: Allowances) -> float:
    floats, d, kind = problem.rows.floats, problem.rows.d, problem.kind
    sums = squares = other_sums = other_squares = simd.repeat(np.float32(0))
    first = row * d
    for j in range(0, d - 2 * LANES + 1, 2 * LANES):  # two sums take turns, so that neither waits for its last addition
        x, next_x = simd.load(floats, first + j), simd.load(floats, first + j + LANES)
        sums, squares = _add_terms(kind, simd.load(query, j), x, sums, squares)
        other_sums, other_squares = _add_terms(kind, simd.load(query, j + LANES), next_x, other_sums, other_squares)
    for j in range(d & -2 * LANES, d, LANES):
        sums, squares = _add_terms(kind, simd.load(query, j), simd.load_first(floats, first + j, d - j), sums, squares)
    summed = np.float64(simd.total(sums + other_sums))
    if kind == INNER_PRODUCT:
        return -summed - allow.product * length * np.sqrt(simd.total(squares + other_squares) + allow.underflow)
    return summed


@step
def _add_terms(kind: int, q: Lanes, x: Lanes, sums: Lanes, squares: Lanes) -> tuple[Lanes, Lanes]:
    if kind == L2:
        return simd.multiply_add(q - x, q - x, sums), squares
    if kind == INNER_PRODUCT:
        return simd.multiply_add(q, x, sums), simd.multiply_add(x, x, squares)
    return sums + simd.magnitude(q - x), squares


class Panels(NamedTuple):
    """Queries packed for the product. A row is dropped if row_term - row . query > threshold * slope + intercept."""

    values: Annotated[np.ndarray, np.float32, 3]  # (panels, d, FLOAT_TILE_LANES)
    centre: Doubles  # (padded d,): subtracted from rows and queries, lest a common offset swamp the differences
    slopes: Doubles
    intercepts: Doubles


class _ProductScratch(NamedTuple):
    staged: FloatMatrix  # (_STAGE, more than padded d): centred rows
    row_terms: Floats  # (_STAGE,)
    limits: Floats  # (panels * FLOAT_TILE_LANES,)
    passed: Longs  # (_GROUP,): a bit for each query of a panel


@np.errstate(all="ignore")
def product_terms(queries: np.ndarray, kind: int, allow: Allowances) -> tuple[np.ndarray, ...]:
    """Return float64 queries as the product takes them, and the centre, slopes and intercepts of `Panels`."""
    if kind == L2:
        centre = np.nan_to_num(median_row(queries, 8), posinf=0, neginf=0)
        queries = queries - centre
        squares = np.einsum("ij,ij->i", queries, queries)
        intercepts = np.where(squares < LARGEST_SQUARE, allow.underflow - (1 - allow.product) * squares / 2, np.nan)
        return queries, centre, np.full(len(queries), 0.5), intercepts
    slopes = np.einsum("ij,ij->i", queries, queries) ** -0.5
    intercepts = np.where((slopes > 1e-120) & (slopes < 1e120), 0.0, np.nan)
    return queries * slopes[:, None], np.zeros(queries.shape[1]), slopes, intercepts


@np.errstate(all="ignore")
def filter_by_product(
    problem: Problem, queries: np.ndarray, span: Span, allow: Allowances, collector: Collector
) -> None:
    """The scan for many queries, under L2 or inner product."""
    d = problem.rows.d
    moved, centre, slopes, intercepts = product_terms(problem.queries[queries], problem.kind, allow)
    packed = np.zeros((-(-len(queries) // FLOAT_TILE_LANES), FLOAT_TILE_LANES, d), np.float32)
    packed.reshape(-1, d)[: len(queries)] = moved[:, :d]
    panels = Panels(packed.transpose(0, 2, 1).copy(), centre, slopes, intercepts)
    scratch = _ProductScratch(
        staged=np.zeros((_STAGE, len(centre) + LANES), np.float32),  # one vector wider: off a power of two
        row_terms=np.zeros(_STAGE, np.float32),
        limits=np.zeros(len(packed) * FLOAT_TILE_LANES, np.float32),
        passed=np.zeros(_GROUP, np.int64),
    )
    _filter_by_product(problem, queries, span, allow, panels, scratch, collector)


@PLAIN_KERNELS.kernel
def _filter_by_product(
    problem: Problem,
    queries: Longs,
    span: Span,
    allow: Allowances,
    panels: Panels,
    scratch: _ProductScratch,
    collector: Collector,
) -> None:
    """Invariant: a NaN on either side of the comparison keeps the row, so whatever may overflow is made NaN."""
    staged, row_terms, limits, passed = scratch
    for place in range(len(queries)):
        limits[place] = collector.thresholds[queries[place]] * panels.slopes[place] + panels.intercepts[place]
    for start in range(span.start, span.stop, _STAGE):
        if must_stop(collector):
            return
        count = min(_STAGE, span.stop - start)
        for i in range(count):
            _prefetch_ahead(problem, span, start + i)
            row_terms[i] = _stage_row(problem, panels.centre, allow, _row_at(span, start + i), staged[i])
        for panel in range(len(panels.values)):
            first = panel * FLOAT_TILE_LANES
            present = (1 << min(FLOAT_TILE_LANES, len(queries) - first)) - 1
            for group in range(0, count, _GROUP):
                _multiply_group(panels.values[panel], staged[group:], row_terms[group:], limits[first:], passed)
                for i in range(min(_GROUP, count - group)):
                    bits = passed[i] & present
                    while bits:
                        place = first + simd.lowest_bit(bits)
                        bits &= bits - 1
                        query, row = queries[place], _row_at(span, start + group + i)
                        offer(collector, query, score(problem, query, row), row)
                        collector.counters[VERIFIED] += 1
                        limits[place] = collector.thresholds[query] * panels.slopes[place] + panels.intercepts[place]
    collector.counters[READ] += len(queries) * (span.stop - span.start) * problem.rows.d


@step
def _stage_row(problem: Problem, centre: np.ndarray, allow: Allowances, row: int, staged: np.ndarray) -> float:
    """Copy a centred row as float32, and return its term of the comparison."""
    rows, squares = problem.rows, simd.repeat(np.float32(0))
    for j in range(0, rows.d, LANES):
        values = load_row(rows, row, j) if j + LANES <= rows.d else load_row_end(rows, row, j)
        centred = simd.convert(values - simd.load(centre, j), np.float32)
        simd.store(staged, j, centred)
        squares = simd.multiply_add(centred, centred, squares)
    square = simd.total(squares)
    if not square < LARGEST_SQUARE:
        return np.nan
    if problem.kind == L2:
        return (1 - allow.product) * square / 2
    return -allow.product * np.sqrt(square + allow.underflow)


@step
def _multiply_group(
    panel: np.ndarray, rows: np.ndarray, row_terms: np.ndarray, limits: np.ndarray, passed: np.ndarray
) -> None:
    """Set, for each of six rows, one bit for each query of the panel that must verify it."""
    a = b = c = d = e = f = simd.repeat(np.float32(0), FLOAT_TILE_LANES)
    for j in range(len(panel)):
        queries = simd.load(panel, j * FLOAT_TILE_LANES, FLOAT_TILE_LANES)
        a = simd.multiply_add(queries, rows[0, j], a)
        b = simd.multiply_add(queries, rows[1, j], b)
        c = simd.multiply_add(queries, rows[2, j], c)
        d = simd.multiply_add(queries, rows[3, j], d)
        e = simd.multiply_add(queries, rows[4, j], e)
        f = simd.multiply_add(queries, rows[5, j], f)
    panel_limits = simd.load(limits, 0, FLOAT_TILE_LANES)
    for i, products in enumerate((a, b, c, d, e, f)):
        passed[i] = simd.not_above(simd.repeat(row_terms[i], FLOAT_TILE_LANES) - products, panel_limits)

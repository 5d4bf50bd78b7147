"""The plain scan, which needs no preparation and reads every coordinate.

A few queries are scored in full, which keeps up with memory. For more, a float32 matrix product is the filter.
"""

from typing import NamedTuple

import numpy as np

from . import simd
from .allowances import allowances
from .basis import median_row
from .collecting import READ, VERIFIED, Collector, offer
from .compiling import kernel, step
from .metric import Kind
from .scoring import Problem, prefetch_row, rows_ahead, score
from .simd import LANES, PANEL_LANES

FEWEST_FOR_PRODUCT = 5
_LEAST_PRODUCT_WORK = 2**14  # queries * rows; below this, packing the queries costs more than it saves
_GROUP = 6  # rows multiplied at once, in registers
_STAGE = 16 * _GROUP  # rows copied at once, to stay in cache while every query passes
_LARGEST_SQUARE = 1e36  # beyond this squared length a float32 product may overflow, so nothing is filtered
NO_IDS = np.empty(0, np.int64)


class Span(NamedTuple):
    """Rows `ids[start:stop]`, or with no ids rows `start` to `stop`."""

    start: int
    stop: int
    ids: np.ndarray = NO_IDS

    def part(self, part: int, parts: int) -> "Span":
        size = self.stop - self.start
        return Span(self.start + size * part // parts, self.start + size * (part + 1) // parts, self.ids)


class _Panels(NamedTuple):
    """Queries packed for the product. A row is dropped if row_term - row . query > worst * slope + intercept."""

    values: np.ndarray  # (panels, d, PANEL_LANES) float32
    centre: np.ndarray  # subtracted from rows and queries, lest a common offset swamp the differences
    slope: np.ndarray
    intercept: np.ndarray
    rounding: float
    underflow: float


def scan(problem: Problem, members: np.ndarray, span: Span, collector: Collector) -> None:
    """Offer the collector every row of the span that can be in the answer of one of the queries `members`."""
    few = len(members) < FEWEST_FOR_PRODUCT or len(members) * (span.stop - span.start) < _LEAST_PRODUCT_WORK
    if few or problem.kind > Kind.INNER_PRODUCT:
        _score_all(problem, members, span, collector)
    else:
        _filter_by_product(problem, members, span, _pack(problem, members), collector)


@step
def _row_at(span: Span, position: int) -> int:
    return span.ids[position] if len(span.ids) else position


@step
def _prefetch_ahead(problem: Problem, span: Span, position: int) -> None:
    prefetch_row(problem, _row_at(span, min(position + rows_ahead(problem), span.stop - 1)))


@kernel
def _score_all(problem: Problem, members: np.ndarray, span: Span, collector: Collector) -> None:
    _score_span(problem, members, span, collector)


@step
def _score_span(problem: Problem, members: np.ndarray, span: Span, collector: Collector) -> None:
    d = problem.rows.shape[1]
    stage = 1 + 4096 // d
    for start in range(span.start, span.stop, stage):
        if collector.stop[0]:
            return
        for query in members:
            for position in range(start, min(start + stage, span.stop)):
                if len(span.ids) and query == members[0]:  # the processor foresees consecutive rows by itself
                    _prefetch_ahead(problem, span, position)
                row = _row_at(span, position)
                offer(collector, query, score(problem, query, row), row)
    collector.counters[VERIFIED] += len(members) * (span.stop - span.start)
    collector.counters[READ] += len(members) * (span.stop - span.start) * d


@np.errstate(all="ignore")
def _pack(problem: Problem, members: np.ndarray) -> _Panels:
    d = problem.rows.shape[1]
    allow = allowances(d)
    queries = problem.queries[members]
    if problem.kind == Kind.L2:
        centre = np.nan_to_num(median_row(queries, 8).astype(problem.rows.dtype), posinf=0, neginf=0)
        queries -= centre
        squares = np.einsum("ij,ij->i", queries, queries)
        slope = np.full(len(queries), 0.5)
        intercept = np.where(squares < _LARGEST_SQUARE, allow.underflow - (1 - allow.product) * squares / 2, np.nan)
    else:
        centre = np.zeros(queries.shape[1], problem.rows.dtype)
        slope = np.einsum("ij,ij->i", queries, queries) ** -0.5
        queries *= slope[:, None]
        intercept = np.where((slope > 1e-120) & (slope < 1e120), 0.0, np.nan)
    packed = np.zeros((-(-len(queries) // PANEL_LANES), PANEL_LANES, d), np.float32)
    packed.reshape(-1, d)[: len(queries)] = queries[:, :d]
    return _Panels(packed.transpose(0, 2, 1).copy(), centre, slope, intercept, allow.product, allow.underflow)


@kernel
def _filter_by_product(
    problem: Problem, members: np.ndarray, span: Span, panels: _Panels, collector: Collector
) -> None:
    staged = np.zeros((_STAGE, len(panels.centre) + LANES), np.float32)  # one vector wider: off a power of two
    row_terms = np.zeros(_STAGE, np.float32)
    limits = np.zeros(len(panels.values) * PANEL_LANES, np.float32)
    passed = np.zeros(_GROUP, np.int64)
    _filter_span(problem, members, span, panels, collector, staged, row_terms, limits, passed)


@step
def _filter_span(
    problem: Problem,
    members: np.ndarray,
    span: Span,
    panels: _Panels,
    collector: Collector,
    staged: np.ndarray,
    row_terms: np.ndarray,
    limits: np.ndarray,
    passed: np.ndarray,
) -> None:
    """Invariant: a NaN on either side of the comparison keeps the row, so whatever may overflow is made NaN."""
    for member in range(len(members)):
        limits[member] = collector.worst[members[member]] * panels.slope[member] + panels.intercept[member]
    for start in range(span.start, span.stop, _STAGE):
        if collector.stop[0]:
            return
        count = min(_STAGE, span.stop - start)
        for i in range(count):
            _prefetch_ahead(problem, span, start + i)
            row_terms[i] = _stage_row(problem, panels, _row_at(span, start + i), staged[i])
        for panel in range(len(panels.values)):
            first = panel * PANEL_LANES
            present = (1 << min(PANEL_LANES, len(members) - first)) - 1
            for group in range(0, count, _GROUP):
                _multiply_group(panels.values[panel], staged[group:], row_terms[group:], limits[first:], passed)
                for i in range(min(_GROUP, count - group)):
                    bits = passed[i] & present
                    while bits:
                        member = first + simd.lowest_bit(bits)
                        bits &= bits - 1
                        query, row = members[member], _row_at(span, start + group + i)
                        offer(collector, query, score(problem, query, row), row)
                        collector.counters[VERIFIED] += 1
                        limits[member] = collector.worst[query] * panels.slope[member] + panels.intercept[member]
    collector.counters[READ] += len(members) * (span.stop - span.start) * problem.rows.shape[1]


@step
def _stage_row(problem: Problem, panels: _Panels, row: int, staged: np.ndarray) -> float:
    """Copy a centred row as float32, and return its term of the comparison."""
    x = problem.rows[row]
    squares = simd.repeat(np.float32(0))
    for j in range(0, len(x), LANES):
        centred = simd.convert(simd.load_first(x, j, len(x) - j) - simd.load(panels.centre, j), np.float32)
        simd.store(staged, j, centred)
        squares = simd.multiply_add(centred, centred, squares)
    square = simd.total(squares)
    if not square < _LARGEST_SQUARE:
        return np.nan
    if problem.kind == Kind.L2.value:
        return (1 - panels.rounding) * square / 2
    return -panels.rounding * np.sqrt(square + panels.underflow)


@step
def _multiply_group(
    panel: np.ndarray, rows: np.ndarray, row_terms: np.ndarray, limits: np.ndarray, passed: np.ndarray
) -> None:
    """Set, for each of six rows, one bit for each query of the panel that must verify it."""
    a = b = c = d = e = f = simd.repeat_panel(np.float32(0))
    for j in range(len(panel)):
        queries = simd.load_panel(panel, j * PANEL_LANES)
        a = simd.multiply_add(queries, rows[0, j], a)
        b = simd.multiply_add(queries, rows[1, j], b)
        c = simd.multiply_add(queries, rows[2, j], c)
        d = simd.multiply_add(queries, rows[3, j], d)
        e = simd.multiply_add(queries, rows[4, j], e)
        f = simd.multiply_add(queries, rows[5, j], f)
    for i, products in enumerate((a, b, c, d, e, f)):
        passed[i] = simd.not_above(simd.repeat_panel(row_terms[i]) - products, simd.load_panel(limits, 0))

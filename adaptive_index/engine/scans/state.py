"""What the stages of the pruned scan share: the queries in the basis, their progress, and a thread's working memory."""

import threading
from typing import Annotated, NamedTuple

import numpy as np

from ..kernels.arrays import (
    Bools,
    ByteMatrix,
    DoubleMatrix,
    Doubles,
    FloatMatrix,
    Floats,
    IntMatrix,
    Ints,
    LongMatrix,
    Longs,
    aligned_zeros,
)
from ..kernels.collecting import Collector
from ..kernels.scoring import Problem
from ..kernels.simd import LANES, padded
from ..layout.allowances import Allowances
from ..layout.format import LARGEST_BLOCK, STRIP, WIDEST, Segment
from ..tuning import ScanTuning

GROUP = 6  # queries that are multiplied with a head at once
MEMBERS = 8 * GROUP  # queries that are multiplied with a strip while it is in the first-level cache
LIVE_STRIDE = LARGEST_BLOCK // 8 + 64  # bytes; padded, or all queries would share a few sets of the cache
WIDTH_CLASSES = 32
WORDS_STRIDE = WIDEST // 4 + LANES  # a constant, so that one register addresses the words of a whole group
_STATES_KEPT, _LARGEST_K_KEPT = 16, 1024

PROGRESS = np.dtype(
    [
        ("done", np.int64),  # the blocks up to this key have been visited
        ("blocks", np.int64),  # how many it will have visited, unless more are ruled out
        ("visited", np.int64),
        ("wasted", np.float64),  # nanoseconds spent on survivors that did not enter the answer
        ("candidates", np.int64),
        ("is_ordered", np.int64),  # its row of `ordered_points` is filled
        ("head_visits", np.int64),  # how many more to make by a head, since single columns left too many survivors
        ("columns", np.float64),  # how many it read for each strip when it last read single columns
        ("first_test", np.int64),  # how many columns to read before the first test
    ]
)
# One query in one block. Its offset is the vector from the block's centre to it.
VISIT = np.dtype(
    [
        ("query", np.int64),
        ("square", np.float64),  # of its offset
        ("rounding", np.float64),  # how far float32 can have moved the offset
        ("radius", np.float64),  # no row of the answer is further from it
        ("width_class", np.int64),
    ]
)


class Queries(NamedTuple):
    centred: FloatMatrix  # see `Projected`
    points: FloatMatrix
    lengths: Doubles
    orders: LongMatrix  # (queries or 1, width): the columns by ascending score, so the last is read first
    shared_order: Longs  # the same for the whole batch
    given_up: Bools  # (queries,), shared by all threads: the query is left to the plain scan


class Task(NamedTuple):
    """One thread's part of the scan of one segment."""

    first_row: int  # the position of the segment's first row
    allowed: Bools  # a flag for each position, or empty if all are allowed
    scale: float  # of the basis
    lead: Longs
    part: int  # it takes the blocks whose number is `part` modulo `parts`
    parts: int
    budget: float  # nanoseconds: wasting this much on survivors costs a query as much as the plain scan
    reserve: float  # that all queries together may waste beyond it, since the plain scan of even one reads every row
    refining_cost: float
    verifying_cost: float


class QueryState(NamedTuple):
    progress: Annotated[np.ndarray, PROGRESS, 1]
    visits: Annotated[np.ndarray, VISIT, 1]  # those of the block in hand
    sequence: IntMatrix  # (2, queries): the queries that want any of 16 blocks, and the visits by falling width
    wanted: Annotated[np.ndarray, np.uint16, 2]  # (padded blocks / 16, queries): a bit for each block of this round
    squares: FloatMatrix  # (queries, 16): of their offsets from the 16 blocks in hand
    nearness: Floats  # (padded blocks,), for the query in hand
    ordered_points: FloatMatrix  # the points with their columns in the shared order, once a head needs them
    upper_bounds: DoubleMatrix  # (queries, k): a heap of the lowest so far, with the highest first
    lower_bounds: DoubleMatrix  # (queries, capacity): of the candidates, which wait to be verified
    candidates: IntMatrix  # (queries, capacity): their positions in the segment


class Scratch(NamedTuple):
    """Working memory for the block in hand. It lasts from one search to the next."""

    live: LongMatrix  # (MEMBERS + 1, strips): for each query in hand, a bit for each slot that is not ruled out
    live_bytes: ByteMatrix  # the same memory
    bounds: FloatMatrix  # (GROUP, slots): lower bounds, kept only while a query has no threshold
    sums: Ints  # for each slot of the active strips: a lone query's distance so far
    runs: Longs  # per strip: the first strip of its run
    clipped: Doubles  # per run: how far the query lies outside the range of the codes, in the columns so far
    row_terms: Floats  # per slot: the part of a head's bound that is the same for every query
    rest_squares: Floats  # per slot: the squared length of the columns after the head
    active: Longs  # the strips that a lone query goes on reading
    slots: Ints  # survivors, query after query
    reserve: Doubles  # (1,): what is left of the task's
    ends: Longs  # (MEMBERS + 1,): zero, and then where each query's end
    offset: Floats  # (padded d,): the query's offset, unrotated
    gathered: Floats  # the query's offset in the columns in hand
    ordered_centre: Floats  # the block's centre in the head's columns
    lines: Longs  # where each column starts in the block, in the order of reading
    words: Ints  # (MEMBERS * WORDS_STRIDE,): the queries' codes
    starts: IntMatrix  # (runs, MEMBERS): where a head's sums start, to cancel the rows' bias
    head: Ints  # packed words
    rest_lengths: Floats  # for each 16 columns of the head and each slot: the length of the columns after them
    slot_run_squares: Ints  # per slot: the sum of its squared codes in the head's last run
    run_squares: Floats  # for each 16 columns of the head: the largest such sum up to there
    factors: FloatMatrix  # (8, MEMBERS): per query, the numbers that turn its sums into bounds
    widths: Floats  # (WIDTH_CLASSES,): the head's width for each class of visit
    lessons: Longs  # (WIDTH_CLASSES,): how many groups of queries that was learnt from
    group_widths: Longs  # (MEMBERS / GROUP,)
    class_starts: Longs  # (WIDTH_CLASSES + 1,)


class Scan(NamedTuple):
    """All that the pruned scan's kernel is given."""

    problem: Problem
    segment: Segment
    queries: Queries
    task: Task
    state: QueryState
    scratch: Scratch
    collector: Collector
    allow: Allowances
    tuning: ScanTuning


_this_thread = threading.local()


def query_state(segment: Segment, queries: int, k: int) -> QueryState:
    """A lone query's is used again by its thread, since making one takes a noticeable share of such a search."""
    if queries > 1 or k > _LARGEST_K_KEPT:
        return _new_query_state(segment, queries, k)
    states: dict[tuple, QueryState] = _this_thread.__dict__.setdefault("states", {})
    sizes = segment.centres.shape, segment.rotated_centres.shape, k
    if sizes not in states:
        if len(states) >= _STATES_KEPT:
            states.clear()
        states[sizes] = _new_query_state(segment, 1, k)
    return states[sizes]


def _new_query_state(segment: Segment, queries: int, k: int) -> QueryState:
    blocks, capacity = len(segment.gains), 2 * k + 128 + segment.centres.shape[1] // 4
    return QueryState(
        np.empty(queries, PROGRESS),
        np.empty(queries, VISIT),
        np.empty((2, queries), np.int32),
        np.empty((blocks // LANES, queries), np.uint16),
        np.empty((queries, LANES), np.float32),
        np.empty(blocks, np.float32),
        np.empty((queries, segment.rotated_centres.shape[1]), np.float32),
        np.empty((queries, k)),
        np.empty((queries, capacity)),
        np.empty((queries, capacity), np.int32),
    )


def thread_scratch(d: int, strips: int) -> Scratch:
    """Return this thread's working memory. No Python code runs while a kernel uses it, so it is never shared."""
    scratch: Scratch | None = getattr(_this_thread, "scratch", None)
    if scratch is None or len(scratch.offset) < d or len(scratch.runs) < strips:
        sizes = (max(d, len(scratch.offset)), max(strips, len(scratch.runs))) if scratch else (d, strips)
        scratch = _this_thread.scratch = _new_scratch(padded(sizes[0]), sizes[1])
    return scratch


def _new_scratch(d: int, strips: int) -> Scratch:
    slots = strips * STRIP
    live = aligned_zeros((MEMBERS + 1, LIVE_STRIDE // 8), np.int64)
    return Scratch(
        live=live,
        live_bytes=live.view(np.int8),
        bounds=aligned_zeros((GROUP, slots + LANES), np.float32),
        sums=aligned_zeros(slots + STRIP, np.int32),
        runs=aligned_zeros(strips, np.int64),
        clipped=aligned_zeros(strips, np.float64),
        row_terms=aligned_zeros(slots, np.float32),
        rest_squares=aligned_zeros(slots, np.float32),
        active=aligned_zeros(strips, np.int64),
        slots=aligned_zeros(MEMBERS * slots + 1, np.int32),
        reserve=aligned_zeros(1, np.float64),
        ends=aligned_zeros(MEMBERS + 1, np.int64),
        offset=aligned_zeros(d, np.float32),
        gathered=aligned_zeros(d + LANES, np.float32),
        ordered_centre=aligned_zeros(d, np.float32),
        lines=aligned_zeros(d, np.int64),
        words=aligned_zeros(MEMBERS * WORDS_STRIDE, np.int32),
        starts=aligned_zeros((d // LANES, MEMBERS), np.int32),
        head=aligned_zeros(slots * (d // 4 + 1), np.int32),
        rest_lengths=aligned_zeros(d // LANES * slots, np.float32),
        slot_run_squares=aligned_zeros(slots, np.int32),
        run_squares=aligned_zeros(d // LANES, np.float32),
        factors=aligned_zeros((8, MEMBERS), np.float32),
        widths=aligned_zeros(WIDTH_CLASSES, np.float32),
        lessons=aligned_zeros(WIDTH_CLASSES, np.int64),
        group_widths=aligned_zeros(MEMBERS // GROUP, np.int64),
        class_starts=aligned_zeros(WIDTH_CLASSES + 1, np.int64),
    )

"""Chooses how a search is made. `choose_plan` is a pure function, so a repeated request can have its last plan."""

import math
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from .kernels.metrics import has_bounds, is_euclidean
from .kernels.scans.assigning import FEWEST_QUERIES
from .kernels.scans.searching import Course
from .kernels.scans.visiting import Budget, LayoutSizes
from .kernels.segments import WIDEST
from .kernels.stages.collecting import Wanted
from .kernels.tuning import Tuning, cost_of, multiplying_cost, summing_cost, verifying_cost
from .layout.basis import may_rotate
from .layout.prepared import SegmentSize
from .workspace import Shape


class Path(Enum):
    PLAIN = "every selected row is read"
    ASSIGNING = "the same, where many queries each want the nearest of a few rows"
    COLUMNS = "each query reads the layout's 4-bit columns"
    HEADS = "the queries read the layout's heads together"


class Request(NamedTuple):
    queries: int
    wanted: Wanted
    threads: int  # the most that it may use
    selected: int | None = None  # how many rows a query may have, if not all
    lists: int = 0  # how many different sets of rows the queries have, if not one
    is_grouped: bool = False
    is_plain: bool = True  # its queries are float32 and in order, and it has no condition but the selection
    may_guess: bool = True


class Statistics(NamedTuple):
    """What is known of an index."""

    d: int
    kind: int
    rotation: str | None
    tuning: Tuning
    new_rows: int  # that are not in the layout
    segments: tuple[SegmentSize, ...] = ()
    sizes: LayoutSizes | None = None
    obstacle: str = ""  # why no build may start, if so
    is_resting: bool = False  # pruning has lately failed for requests like this one

    @property
    def covered(self) -> int:
        return sum(size.rows for size in self.segments)

    @property
    def rows(self) -> int:
        return self.covered + self.new_rows


class Plan(NamedTuple):
    path: Path
    reason: str
    # Preparing
    lost: float  # the time that this search loses for want of it
    preparing_cost: float
    # Before the scan
    copies_share: float  # of the rows. If so many are copies of one, it pays to leave them out. Infinite if it cannot
    guess_stride: int  # one row in so many is searched first, for a guess at the thresholds. With 0, none is
    guess_rank: int  # which neighbour among those gives the guess
    # The scan
    chunk_queries: int
    workers: int  # threads that take chunks of their own. `course.threads` share each chunk
    is_brief: bool  # Ctrl-C can wait for all of it
    is_repeatable: bool  # it is one call of the plain scan, which changes nothing that the next plan depends on
    course: Course
    shape: Shape


def choose_plan(request: Request, index: Statistics) -> Plan:
    tuning, queries, k = index.tuning, request.queries, request.wanted.k
    rows = index.rows if request.selected is None else request.selected
    path, reason = _choose_path(request, index, rows)
    is_pruned = path in (Path.COLUMNS, Path.HEADS)

    sharing = max(queries // request.lists, 1) if request.lists else queries
    scanning = queries / sharing * _plain_cost(index, sharing, rows)
    answering = queries * (k + 4) * verifying_cost(tuning, index.kind, index.d)
    cost = scanning - is_pruned * max(_saved_by_pruning(index, queries, rows), 0) + answering
    threads = max(1, min(request.threads, int(cost / tuning.thread_handover)))
    chunk_queries, workers = _divide(request, index, rows, threads)
    threads = 1 if workers > 1 else threads

    guesses = request.may_guess and not (request.lists or request.is_grouped) and has_bounds(index.kind)
    stride = max(32, k // 32) if guesses and k >= tuning.large_k and queries >= 16 and rows >= 16 * k else 0
    expected = k / (stride or 1)
    by_window = chunk_queries > 1 and chunk_queries * k >= index.rows > tuning.window_bytes / index.d
    shape = Shape(
        queries=_rounded_up(chunk_queries),
        d=index.d,
        wanted=request.wanted,
        hits=_room_for_hits(request, index, chunk_queries),
        threads=threads,
        is_grouped=request.is_grouped,
        multiplies=_multiplies(index, chunk_queries, index.rows),
        sizes=index.sizes if is_pruned else None,
        by_heads=path is Path.HEADS,
    )
    lost, preparing_cost = _loss_and_preparing_cost(request, index, rows)
    # Ties and filters can leave every row to be verified. Queries meet copies about as often as rows are copies.
    worst = queries * max(rows, 1) * verifying_cost(tuning, index.kind, index.d)
    hashing = cost_of(tuning.hashing, index.d)
    seeks_copies = not request.lists and 0 < 16 * k <= rows and tuning.least_for_sampling * hashing < cost
    copies_share = (max(index.rows * hashing / tuning.hashing_share - cost, 0) / worst) ** 0.5
    is_brief = scanning + answering < tuning.brief and (worst < 8 * tuning.brief or path is Path.ASSIGNING)
    is_whole = request.is_plain and request.selected is None
    is_one_call = path is Path.PLAIN and is_brief and threads == 1 and chunk_queries == queries
    return Plan(
        path,
        reason,
        lost,
        preparing_cost,
        copies_share if seeks_copies else math.inf,
        guess_stride=stride,
        guess_rank=max(1, int(expected + tuning.guess_margin * expected**0.5 + 2)),
        chunk_queries=chunk_queries,
        workers=workers,
        is_brief=is_brief,
        is_repeatable=is_whole and is_one_call and not (lost or seeks_copies or stride or index.is_resting),
        course=Course(threads, by_window, _budget(index, chunk_queries) if is_pruned else None),
        shape=shape,
    )


def can_prune(kind: int, d: int) -> bool:
    return has_bounds(kind) and 0 < d <= WIDEST


def _choose_path(request: Request, index: Statistics, rows: int) -> tuple[Path, str]:
    tuning, queries = index.tuning, request.queries
    reason = _why_pruning_cannot_gain(request, index, rows)
    if not (reason or index.segments):
        reason = index.obstacle or "the index is not prepared: the searches so far would not have paid for it"
    if not reason and index.is_resting:
        reason = "pruning did not pay in the last such searches, and will be tried again shortly"
    if not reason:
        by_heads = queries >= tuning.fewest_for_heads and is_euclidean(index.kind)
        return Path.HEADS if by_heads else Path.COLUMNS, "the index is prepared"
    wants_nearest = request.wanted == Wanted(False, 1) and rows > 1 and request.is_plain and request.selected is None
    has_few_rows = rows * index.d <= tuning.most_assigned and queries >= max(rows / 4, FEWEST_QUERIES)
    slower_by = rows * (cost_of(tuning.assigning, index.d) - cost_of(tuning.multiplying, index.d))
    spares_more = slower_by < cost_of(tuning.coding, index.d) + cost_of(tuning.verifying, index.d)
    assigns = wants_nearest and has_few_rows and spares_more and is_euclidean(index.kind)
    return Path.ASSIGNING if assigns else Path.PLAIN, reason


def _why_pruning_cannot_gain(request: Request, index: Statistics, rows: int) -> str:
    tuning, queries, k = index.tuning, request.queries, request.wanted.k
    if not can_prune(index.kind, index.d):
        return f"only L2, inner product and L1 on up to {WIDEST} columns can be pruned"
    if index.rows < tuning.fewest_pruned or (not index.segments and _too_small_to_prepare(index, queries)):
        return "the index is so small that reading every row is faster"
    is_batch = _multiplies(index, queries, rows)
    if request.lists or rows <= index.rows * (tuning.selected_share_batch if is_batch else tuning.selected_share_alone):
        return "so few rows are selected that reading them all is faster"
    refining = queries * k * tuning.survivors_per_neighbour * cost_of(tuning.refining, index.d)
    if is_batch and k >= tuning.large_k and refining > _saved_by_pruning(index, queries, rows):
        return "k is so large a share of the rows that reading them all is faster"
    return ""


# Costs


def _multiplies(index: Statistics, queries: int, rows: int) -> bool:
    job = index.tuning, index.kind, index.d, queries, rows
    return multiplying_cost(*job) < summing_cost(*job)


def _plain_cost(index: Statistics, queries: int, rows: int) -> float:
    chunks = -(-queries // index.tuning.chunk_queries)
    job = index.tuning, index.kind, index.d, queries // chunks, rows
    return chunks * min(multiplying_cost(*job), summing_cost(*job))


def _saved_by_pruning(index: Statistics, queries: int, rows: int) -> float:
    tuning, plain = index.tuning, _plain_cost(index, queries, rows)
    if queries < tuning.fewest_for_heads or not is_euclidean(index.kind):
        return tuning.saved_share * plain
    share = tuning.saved_share if index.d <= tuning.narrow else tuning.saved_share_of_product
    return share * plain - queries * tuning.pruned_query


def _too_small_to_prepare(index: Statistics, queries: int) -> bool:
    """In cache, short rows take as long as those of 64 columns."""
    tuning, d, alone = index.tuning, max(index.d, 64), queries * (queries < index.tuning.fewest_for_heads)
    saved = tuning.saved_share * _plain_cost(index._replace(d=d), queries, index.rows)
    return saved < tuning.pruned_call + alone * cost_of(tuning.ordering, d)


def _budget(index: Statistics, queries: int) -> Budget:
    tuning, d, rows = index.tuning, index.d, index.covered
    whole = max(tuning.saved_share * _plain_cost(index, queries, rows) / queries, tuning.least_budget)
    return Budget(
        first_credit=tuning.first_share * whole,
        credit=(1 - tuning.first_share) * whole / rows,
        reserve=rows * cost_of(tuning.streaming, d) if queries > 1 else 0,
        refining=cost_of(tuning.refining, d),
        verifying=verifying_cost(tuning, index.kind, d),
    )


# Preparing


def _dead_rows(size: SegmentSize, tuning: Tuning) -> int:
    """Return how many rows' worth of a segment is wasted, if that is enough to build it again, and else 0."""
    dead = size.removed + tuning.updated_weight * size.updated
    return dead if dead > tuning.removed_share * size.rows else 0


def segments_kept(segments: Sequence[SegmentSize], rows: int, tuning: Tuning) -> int:
    """Return how many of the first segments stay. The others' rows and the new ones make one new segment.

    Each segment stays much larger than the next, so there are few, and a row is built again only a few times.
    """
    kept = next((number for number, size in enumerate(segments) if _dead_rows(size, tuning)), len(segments))
    later = rows - sum(size.rows for size in segments[:kept])
    while kept and segments[kept - 1].rows <= tuning.merge_ratio * later:
        kept -= 1
        later += segments[kept].rows
    return kept


def _loss_and_preparing_cost(request: Request, index: Statistics, selected: int) -> tuple[float, float]:
    tuning, d, queries, total = index.tuning, index.d, request.queries, index.rows
    dead = sum(_dead_rows(size, tuning) for size in index.segments)
    has_enough = total >= tuning.fewest_rows and (index.new_rows >= tuning.fewest_rows or dead)
    if not has_enough or _why_pruning_cannot_gain(request, index, selected):
        return 0.0, math.inf
    lost = max(_saved_by_pruning(index, queries, index.new_rows * selected // total), 0)
    if dead:
        lost += _plain_cost(index, queries, dead) - max(_saved_by_pruning(index, queries, dead), 0)
    rebuilt = total - sum(size.rows for size in index.segments[: segments_kept(index.segments, total, tuning)])
    cost = tuning.preparing_at_all + rebuilt * cost_of(tuning.preparing, d)
    if is_euclidean(index.kind) and may_rotate(total, d, index.rotation):  # preparing all rows fits a new basis too
        cost += rebuilt * d * d * tuning.rotating + (rebuilt == total) * d**3 * tuning.finding_axes
    return lost, cost


# Chunks


def _divide(request: Request, index: Statistics, rows: int, threads: int) -> tuple[int, int]:
    """Return the most queries in a chunk, and how many threads take chunks of their own.

    Each such thread reads all rows, which few queries do not repay.
    """
    tuning, queries = index.tuning, request.queries
    per_query = request.wanted.capacity + (index.sizes.blocks // 4 if index.sizes else 0)
    in_hand = max(max(tuning.chunk_candidates, queries * request.wanted.k // 2) // per_query, 1)
    enough = 1 if request.lists >= 2 * threads else min(tuning.own_queries, rows // 16 + 1)
    workers = threads if min(queries, in_hand) >= enough * threads else 1
    most = min(tuning.chunk_queries, in_hand // workers)
    chunks = -(-queries // (most * workers)) * workers
    return -(-queries // chunks), workers


def _room_for_hits(request: Request, index: Statistics, queries: int) -> int:
    """One query's always fit. The sizes that a plan is given may have been rounded down by a sixteenth."""
    rows = index.rows + index.rows // 8
    return max(_rounded_up(min(queries * rows, index.tuning.chunk_hits)), rows) if request.wanted.is_range else 0


def _rounded_up(count: int) -> int:
    """Return one of a few sizes, so that calls of similar size can share their memory."""
    unit = 1 << max(count.bit_length() - 3, 0)
    return -(-count // unit) * unit

"""Every number that steers the engine's choices. They can change the time that a search takes, never its answer.

Costs are nanoseconds on one core. They are formulas and not clock readings, so that a program takes the same path on
every run. asv_bench/targets/tuning.py tries any of these numbers at other values.
"""

import numpy as np

from .arguments import Struct
from .coding import WIDEST_PRODUCT
from .language import INSTRUCTION_SET, inlined
from .metrics import has_bounds, is_euclidean, is_transcendental

GROUP = 6  # queries that are multiplied at once


class Cost(Struct):
    fixed: float
    per_column: float


class Tuning(Struct):
    # Costs for each row
    streaming: Cost = Cost(1, 0.12)  # reading it from memory
    summing: Cost = Cost(0.4, 0.16 / INSTRUCTION_SET.lanes)  # one more query against a row that is in cache
    rounding: Cost = Cost(20, 0.2)  # reading it for a product
    multiplying: Cost = Cost(0.06, 0.0026 / INSTRUCTION_SET.byte_speed)  # for each query of the product
    assigning: Cost = Cost(0, 0.128 / INSTRUCTION_SET.lanes)  # the same in float32
    refining: Cost = Cost(8, 0.04)  # bounding it by its 8-bit codes
    verifying: Cost = Cost(25, 0.2)  # scoring it in float64
    transcendental: Cost = Cost(300, 20)  # the same under a metric with powers or logarithms
    hashing: Cost = Cost(30, 0.3)  # finding its copies
    preparing: Cost = Cost(400, 2.5)
    # Other costs
    coding: Cost = Cost(100, 0.8)  # of one query, for a product
    centring: Cost = Cost(500, 8)  # of a product
    rotating: float = 0.007  # for each row, times d^2
    finding_axes: float = 0.3  # times d^3
    preparing_at_all: float = 3e6
    pruned_query: float = 1.5e3
    pruned_call: float = 22e3
    ordering: Cost = Cost(7e3, 90)  # the columns of a query, with its rotation and its tables

    # When to prepare
    fewest_rows: int = 1024  # that are worth a segment
    saved_share: float = 0.75  # of the plain scan's time, by pruning
    saved_share_of_product: float = 0.4  # the same for a batch, whose plain scan is quick already
    narrow: int = 16  # columns. With so few, boxes rule out nearly all blocks, and a batch saves as much as one query
    background_share: float = 0.1  # prepare in the background once the time lost reaches this share of its cost
    merge_ratio: float = 2.0  # a segment is built again with the later ones, unless it is this many times as large
    removed_share: float = 0.125  # or once this share of it has been removed
    updated_weight: int = 8  # an updated row is read in full, and so counts as this many removed ones

    # Which path
    fewest_pruned: int = 1024  # rows. With fewer, even a layout that the user asked for is left unread
    fewest_for_heads: int = 8  # queries
    most_assigned: int = 2**19  # values of the rows, for the kernel that finds only the nearest
    selected_share_alone: float = 1 / 16  # of the rows; a smaller selection is scanned plainly
    selected_share_batch: float = 1 / 3
    least_budget: float = 60e3  # for a query's survivors: on a small index a second scan would take as long to start
    first_share: float = 0.3  # of a query's budget, given at the start, since the nearest blocks hold most survivors
    rest_after: int = 4  # queries for which pruning has failed in a row; fewer may just be odd ones
    rest_factor: int = 8  # after pruning fails, up to this many times as many queries go without it
    large_k: int = 100  # from here on a batch guesses its thresholds, and weighs what its survivors would cost
    survivors_per_neighbour: float = 5.0  # at such a k
    guess_margin: float = 2.5  # standard deviations of the k-th row's rank in a sample
    least_for_sampling: float = 2**15  # rows that could be hashed in the time of a search that samples for copies
    cluster_share: float = 1 / 6  # of the mean squared distance from one query, within which others are its cluster
    fewest_in_a_cluster: int = 24  # queries, to repay rounding every row once more
    hashing_share: float = 0.25  # of a search's cost, that it may spend on leaving out copies
    least_left_to_prune: float = 0.75  # of the rows, without their copies. In a layout, queries would still meet those

    # Threads and chunks
    thread_handover: float = 175e3  # a thread is worth waking for at least this much work
    own_queries: int = 400  # with this many for each thread, threads need not share a chunk
    brief: float = 100e6  # Ctrl-C can wait this long
    chunk_queries: int = 1024
    chunk_candidates: int = 2**22  # of all threads together, unless the answer is larger
    chunk_hits: int = 2**18  # or one for each row, if that is more
    window_bytes: int = 2**19  # of rows that are verified for all queries while they are in cache

    # The layout, and its rounds
    narrow_block: int = 512  # rows, for up to 8 columns: boxes rule out most of such blocks
    block: int = 2048  # rows, at least, for more columns
    block_growth: float = 20.0  # times the root of the rows: a visit's fixed cost is weighed against rows read in vain
    round_growth: int = 5  # how many times more blocks a query visits in each round; at least 2
    shared_visits: int = 200  # a batch's rounds are large enough to bring about this many queries to each block

    # The 4-bit columns and their tables
    least_gap: float = 1.3  # times a row's coding error. With less between it and the radius, too many rows survive
    last_rows: int = 2  # a strip with no more survivors than this is left to refining
    strips_ahead: int = 24  # of prefetching
    seeding_columns: int = 64
    shrink: float = 0.7  # the `a` of the tables; above 0.25 and at most 1
    near_share: float = 0.1  # of the query's squared offset. Below this squared radius, `a` is 1
    table_units: float = 30_000  # into which the limit is divided
    entry_range: float = 1.8  # the entries of four columns saturate at this many times their usual sum

    # The widths of heads
    test_columns: float = 20.0  # could be multiplied in the time that it takes to test the sums
    refining_slowness: float = 6.0 * INSTRUCTION_SET.byte_speed  # how much longer a code takes than in a head
    refining_overhead: float = 400.0  # codes
    survivor_share: float = 0.036  # of a head's time for survivors, over the share of an offset in its later half
    least_rate: float = 0.01  # how much one group of queries changes a width

    # k-means
    fewest_bounded_centroids: int = 64  # or so many columns, for bounds to beat a search in each iteration
    uncoded_share: float = 0.002  # of the squared distance between neighbours, that a rotated head may leave out
    most_rotated_share: float = 0.34  # of the columns. A wider head does not repay rotating, and its coarser codes
    verified_for_a_member: float = 16.0  # in the time that a search takes for one, beside its product


TUNING = Tuning()


@inlined
def cost_of(cost: Cost, d: int) -> float:
    return cost.fixed + cost.per_column * d


@inlined
def verifying_cost(tuning: Tuning, kind: int, d: int) -> float:
    return cost_of(tuning.transcendental if is_transcendental(kind) else tuning.verifying, d)


@inlined
def summing_cost(tuning: Tuning, kind: int, d: int, queries: int, rows: int) -> float:
    """Of a plain scan that rounds nothing to bytes."""
    if not has_bounds(kind):
        return rows * queries * verifying_cost(tuning, kind, d)
    return rows * (cost_of(tuning.streaming, d) + (queries - 1) * cost_of(tuning.summing, d))


@inlined
def multiplying_cost(tuning: Tuning, kind: int, d: int, queries: int, rows: int) -> float:
    """Of a plain scan in bytes. It is infinite where there is none."""
    if not is_euclidean(kind) or d > WIDEST_PRODUCT:
        return np.inf
    for_each_row = cost_of(tuning.rounding, d) + max(queries, GROUP) * cost_of(tuning.multiplying, d)
    return cost_of(tuning.centring, d) + queries * cost_of(tuning.coding, d) + rows * for_each_row

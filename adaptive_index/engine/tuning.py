"""Every number that steers the engine's choices. They can change the time that a search takes, never its answer.

Costs are nanoseconds on one core. They are formulas and not clock readings, so that a program takes the same path on
every run. asv_bench/targets/tuning.py tries any of these numbers at other values.
"""

from typing import NamedTuple

from .kernels.format import LARGEST_BLOCK
from .kernels.language import INSTRUCTION_SET
from .kernels.stages.columns import ColumnTuning
from .kernels.stages.widths import WidthTuning


class Cost(NamedTuple):
    """The time for one row is `fixed + per_column * d`."""

    fixed: float
    per_column: float

    def of(self, d: int) -> float:
        return self.fixed + self.per_column * d


class Tuning(NamedTuple):
    # Costs for each row
    streaming: Cost = Cost(1, 0.12)  # reading it from memory
    summing: Cost = Cost(1, 0.02)  # one more query against a row that is in cache
    rounding: Cost = Cost(20, 0.2)  # reading it for a product
    multiplying_bytes: Cost = Cost(0.06, 0.0026 / INSTRUCTION_SET.byte_speed)  # for each query of the product
    multiplying_floats: Cost = Cost(0.04, 0.16 / INSTRUCTION_SET.lanes)
    refining: Cost = Cost(8, 0.04)  # bounding it by its 8-bit codes
    verifying: Cost = Cost(25, 0.2)  # scoring it in float64
    transcendental: Cost = Cost(300, 20)  # the same under a metric with powers or logarithms
    preparing: Cost = Cost(400, 2.5)
    # Other costs
    routing: Cost = Cost(100, 3)  # of one query in one round, by the number of blocks
    rotating: float = 0.007  # for each row, times d^2
    finding_axes: float = 0.3  # times d^3
    preparing_at_all: float = 3e6
    column_read: float = 0.025  # one 4-bit code
    pruned_query: float = 1.5e3
    pruned_call: float = 20e3  # a search that costs less is made directly

    # When to prepare
    fewest_rows: int = 1024  # below this the plain scan takes no longer than a pruned scan's fixed costs
    saved_share: float = 0.75  # of the plain scan's time, by preparing
    saved_share_of_product: float = 0.4  # the same for a batch, whose plain scan is quick already
    background_share: float = 0.1  # prepare in the background once the time lost reaches this share of its cost
    merge_ratio: float = 2.0  # a segment is built again with the later ones, unless it is this many times as large
    removed_share: float = 0.125  # or once this share of it has been removed
    updated_weight: int = 8  # an updated row is read in full, and so counts as this many removed ones
    # Which scan
    fewest_for_product: int = 5  # queries
    least_product_pairs: int = 2**12  # below this, centring the queries costs more than it saves
    fewest_columns_for_bytes: int = 17
    fewest_for_heads: int = 8  # queries
    most_assigned: int = 2**19  # values of the rows, for the kernel that finds only the nearest
    selected_share_alone: float = 1 / 16  # of the rows; a smaller selection is scanned plainly
    selected_share_batch: float = 1 / 3
    least_budget: float = 60e3  # for a query's survivors: on a small index a second scan would take as long to start
    first_share: float = 0.3  # of a query's budget, given at the start, since the nearest blocks hold most survivors
    rest_factor: int = 16  # after a filter fails, up to this many times as many queries go without it
    large_k: int = 100  # from here on a batch guesses its thresholds, and weighs what its survivors would cost
    survivors_per_neighbour: float = 5.0  # at such a k
    guess_margin: float = 2.5  # standard deviations of the k-th row's rank in a sample
    round_growth: int = 5  # how many times more blocks a query visits in each round; at least 2
    shared_visits: int = 200  # a batch's rounds are large enough to bring about this many queries to each block
    # Threads and chunks
    thread_handover: float = 100e3  # a thread is worth waking for at least this much work
    shared_alone: float = 600e3  # one query that costs less has one thread
    own_queries: int = 400  # with this many for each thread, threads need not share a chunk
    brief: float = 100e6  # Ctrl-C can wait this long
    chunk_queries: int = 1024
    chunk_candidates: int = 2**22
    chunk_hits: int = 2**20
    window_bytes: int = 2**19  # of rows that are verified for all queries while they are in cache
    # The layout
    narrow_block: int = 512  # rows, for up to 8 columns: boxes rule out most of such blocks
    block: int = 2048  # rows, at least, for more columns
    block_growth: float = 20.0  # times the root of the rows: a visit's fixed cost is weighed against rows read in vain
    columns: ColumnTuning = ColumnTuning()
    widths: WidthTuning = WidthTuning()

    def block_rows(self, width: int, rows: int) -> int:
        if width <= 8:
            return self.narrow_block
        return int(min(max(self.block, self.block_growth * rows**0.5), LARGEST_BLOCK))


TUNING = Tuning()

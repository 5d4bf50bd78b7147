"""Every number that steers the engine's choices. They can change the time that a search takes, never its answer.

Costs are nanoseconds on one core. They are formulas and not clock readings, so that a program takes the same path on
every run. asv_bench/targets/tuning.py measures them, and tries the other numbers at half and twice their value.
"""

from typing import NamedTuple

from .layout.format import LARGEST_BLOCK


class Cost(NamedTuple):
    """The time for one row is `fixed + per_column * d`."""

    fixed: float
    per_column: float

    def of(self, d: int) -> float:
        return self.fixed + self.per_column * d


class ScanTuning(NamedTuple):
    """The numbers that the pruned scan's kernel takes."""

    fewest_for_head: int = 4  # queries in one block; fewer read its columns one by one
    packing_cost: float = 6.0  # of one column of a head, in columns that a lone query reads
    head_row_cost: float = 8.0  # multiply-adds of a head in the time that a lone query reads one byte
    survivor_share: float = 0.036  # of a head's time for survivors, over the share of an offset in its later half
    width_rate: float = 0.01  # how much one group of queries changes that width
    least_pass: int = 8  # columns that a lone query reads between tests
    halving_from: float = 100.0  # steps from the centre, beyond which a lone query is compared in double steps
    survivors_for_head: float = 1.2  # of the time for all columns; if more goes on survivors, a lone query takes heads
    pass_overhead: int = 8  # columns that could be read in the time of a pass's test
    seed_width: int = 64  # columns that are read to choose the first rows to score
    row_overhead: int = 400  # bytes of columns that could be read in the time that it takes to reach one row's codes
    round_growth: int = 3  # how many times more blocks a query visits in each round; at least 2
    shared_visits: int = 24  # a batch's rounds are large enough to bring about this many queries to each block
    first_share: float = 0.3  # of its budget that a query may spend in the first blocks, which hold most survivors
    strips_ahead: int = 6  # of prefetching


class Tuning(NamedTuple):
    # Costs for each row
    streaming: Cost = Cost(2, 0.2)  # reading it from memory
    summing: Cost = Cost(2, 0.04)  # one more query against a row that is in cache
    multiplying: Cost = Cost(0.2, 0.02)  # each query of the plain scan's matrix product
    refining: Cost = Cost(12, 0.08)  # scoring it on its row codes
    verifying: Cost = Cost(25, 0.4)  # scoring it in float64
    transcendental: Cost = Cost(300, 20)  # the same under a metric with powers or logarithms
    uncompiled_streaming: Cost = Cost(30, 1.0)
    uncompiled_multiplying: Cost = Cost(2, 0.025)
    uncompiled_scoring: Cost = Cost(100, 5)
    preparing: Cost = Cost(500, 3.0)
    # Other costs
    rotating: float = 0.012  # for each row, times d^2
    finding_axes: float = 0.3  # times d^3
    preparing_at_all: float = 3e6
    compiling_plain: float = 8e9
    compiling_pruned: float = 30e9
    column_read: float = 0.05  # one code, by a lone query
    head_read: float = 0.008  # one code, in a batch
    pruned_query: float = 2e3

    # When to prepare and to compile
    fewest_rows: int = 1024  # below this the plain scan takes no longer than a pruned scan's fixed costs
    saved_share: float = 0.7  # of the plain scan's time, by preparing
    background_share: float = 0.1  # of a cost, lost so far for want of paying it, at which it is paid in the background
    compiling_patience: float = 50e6  # time in numpy after which the compiler is started
    merge_ratio: float = 2.0  # a segment is built again with the later ones, unless it is this many times as large
    removed_share: float = 0.125  # or once this share of it has been removed
    # Which scan
    fewest_for_product: int = 5  # queries
    least_product_pairs: int = 2**14  # below this, packing the queries costs more than it saves
    selected_share_alone: float = 1 / 16  # of the rows; a smaller selection is scanned plainly
    selected_share_batch: float = 1 / 6
    least_budget: float = 60e3  # for a query's survivors: on a small index a second scan would take as long to start
    rest_factor: int = 16  # after the bounds fail, this many times as many queries go straight to the plain scan
    fewest_for_shared_order: int = 32  # queries
    least_k_to_guess: int = 128
    guess_margin: float = 2.5  # standard deviations of the k-th row's rank in a sample
    # Threads and chunks
    thread_handover: float = 150e3  # a thread is worth waking for at least this much work
    brief: float = 100e6  # Ctrl-C can wait this long
    chunk_queries: int = 1024
    chunk_results: int = 2**20  # heaps beyond this would fall out of cache
    chunk_hits: int = 2**20
    # The layout
    narrow_block: int = 512  # rows, for up to 8 columns: boxes rule out most of such blocks
    block: int = 2048  # rows, at least, for more columns
    block_growth: float = 16.0  # times the root of the rows: a visit's fixed cost is weighed against rows read in vain
    scan: ScanTuning = ScanTuning()

    def block_rows(self, width: int, rows: int) -> int:
        if width <= 8:
            return self.narrow_block
        return int(min(max(self.block, self.block_growth * rows**0.5), LARGEST_BLOCK))


TUNING = Tuning()

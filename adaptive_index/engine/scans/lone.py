"""The commonest search, with as little Python as it can have: one query, one thread, and a short time.

A scan leaves none of the interpreter in the processor's caches, so here every call of Python costs a microsecond.
"""

import numpy as np

from ..kernels.arguments import aligned_zeros
from ..kernels.building.projecting import new_rotating_scratch
from ..kernels.language import padded
from ..kernels.rows import Rows
from ..kernels.scans.by_columns import Rounds, new_column_orders, new_lone_scratch, scan_by_columns
from ..kernels.scans.by_sums import new_sums_scratch, scan_by_sums
from ..kernels.scans.delivering import Answer, begin, conclude
from ..kernels.scans.visiting import Budget, Target, new_projected_queries, project_queries
from ..kernels.scoring import Problem
from ..kernels.stages.bounded_tile import Span
from ..kernels.stages.collecting import new_collector
from ..kernels.stages.routing import new_plan
from ..layout.prepared import Layout
from ..runtime.threads import new_stop_flag
from ..selection import Allowed, allowed_flags, allowed_part
from .context import ALONE, Context
from .pruned import NO_SLOTS, column_orders

_THE_QUERY = np.zeros(1, np.int64)


class LoneSearch:
    """Holds all the scratch for such a search of rows of one width, and with `sizes` that for a layout too."""

    def __init__(self, d: int, k: int, sizes: tuple[int, int, int, int] | None) -> None:
        self._query, self._stop = aligned_zeros((1, padded(d)), np.float64), new_stop_flag()
        self._collector, self._sums = new_collector(1, k, 0), new_sums_scratch(d)
        self.nbytes = self._collector.nbytes + self._sums.nbytes
        if sizes:
            blocks, rows, width, columns = sizes
            self._projected, self._rotating = new_projected_queries(1, d, width), new_rotating_scratch(d, width)
            self._orders, self._plan = new_column_orders(1, columns), new_plan(1, blocks, 1)
            self._scanning, self._known_shape = new_lone_scratch(blocks, rows, width), (1, columns)
            self.nbytes += self._rotating.nbytes + self._scanning.nbytes

    def plainly(self, context: Context, rows: Rows, query: np.ndarray, span: Span, answer: Answer) -> None:
        problem, collector = Problem(rows, context.scoring, self._query, self._stop), self._collector
        begin(query, self._query, np.inf, collector)
        scan_by_sums(problem, _THE_QUERY, span, context.allow, collector, self._sums)
        conclude(problem, collector, answer, ALONE)

    def pruned(
        self,
        context: Context,
        rows: Rows,
        layout: Layout,
        query: np.ndarray,
        allowed: Allowed,
        selected: int,
        costs: tuple[Budget, float, float],
        answer: Answer,
    ) -> bool:
        """Return False if the query was given up, and so has been searched plainly."""
        problem, collector = Problem(rows, context.scoring, self._query, self._stop), self._collector
        projected, tuning, total, (budget, credit, reserve) = self._projected, context.tuning, len(rows.data), costs
        known = np.empty(self._known_shape, np.float32)
        begin(query, self._query, np.inf, collector)
        project_queries(layout.basis, self._query, credit, reserve, ALONE, projected, known, self._rotating)
        orders, flags = column_orders(layout, known, self._orders), allowed_flags(allowed, total)
        shared = collector, budget, self._plan, ALONE, Rounds(1, tuning.round_growth), layout.column_record
        for placed in layout.segments:
            target = Target(placed.segment, layout.geometry, placed.first, flags, selected / total, NO_SLOTS)
            scan_by_columns(problem, target, projected, orders, *shared, tuning.columns, self._scanning)
        if projected.given_up[0]:
            self.plainly(context, rows, query, allowed_part(allowed, Span(0, total)), answer)
            return False
        for span in layout.spans_left(total):
            scan_by_sums(problem, _THE_QUERY, allowed_part(allowed, span), context.allow, collector, self._sums)
        conclude(problem, collector, answer, ALONE)
        return True

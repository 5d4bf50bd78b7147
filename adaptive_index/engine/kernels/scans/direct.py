"""A whole small search in one kernel, since its steps take less time than the calls between them would."""

import numpy as np

from ..allowances import Allowances
from ..arguments import Bools, DoubleMatrix, FloatMatrix, LongMatrix, Longs, Struct, aligned_zeros
from ..language import kernel, padded
from ..rows import Rows, StoredBytes, tag_of
from ..scoring import Problem, Scoring
from ..stages.bounded_tile import Span
from ..stages.collecting import Collector, new_collector
from .by_sums import SumsScratch, new_sums_scratch, sum_span
from .delivering import Answer, Share, begin_queries, conclude_queries


class DirectSearch(Struct):
    """All that stays the same between searches of one shape."""

    d: int
    tag: int
    sign: float
    scoring: Scoring
    allow: Allowances
    query: DoubleMatrix
    members: Longs
    stop: Bools
    collector: Collector
    sums: SumsScratch


def new_direct_search(
    d: int, dtype: np.dtype, k: int, sign: float, scoring: Scoring, allow: Allowances
) -> DirectSearch:
    query, members, stop = aligned_zeros((1, padded(d)), np.float64), np.zeros(1, np.int64), np.zeros(1, np.bool_)
    scratch = new_collector(1, k, 0), new_sums_scratch(d)
    return DirectSearch(d, tag_of(dtype), sign, scoring, allow, query, members, stop, *scratch)


@kernel
def search_span(
    data: StoredBytes,
    start: int,
    stop: int,
    queries: FloatMatrix,
    distances: FloatMatrix,
    ids: LongMatrix,
    search: DirectSearch,
) -> None:
    problem = Problem(Rows(data, search.d, search.tag), search.scoring, search.query, search.stop)
    span, collector = Span(start, stop, search.members[:0]), search.collector
    alone = Share(np.int64(0), np.int64(1))  # type: ignore[arg-type]  # numba would compile again for literals
    for query in range(len(queries)):
        begin_queries(queries[query : query + 1], search.query, np.inf, collector)
        sum_span(problem, search.members, span, search.allow, collector, search.sums)
        answer = Answer(distances[query:], search.query[:0], ids[query:], search.sign)
        conclude_queries(problem, collector, answer, alone)

"""The plain scan in numpy, for use until the kernels are compiled. Its scores have the same bits as theirs."""

from collections.abc import Iterator

import numpy as np

from ..kernels.allowances import Allowances
from ..kernels.distance import LARGEST_SQUARE
from ..kernels.rows import take_rows, widened
from ..kernels.scans.delivering import Answer
from ..kernels.scoring import PARTIAL_SUMS, Kind
from ..kernels.stages.bounded_tile import Span
from ..layout.basis import median_row
from ..metric import Metric
from ..planner import Work
from ..runtime.blas import row_products
from ..runtime.interrupts import check_interrupt
from ..selection import Allowed, allowed_part, count_allowed
from .answers import fill_with_padding, scores_of
from .context import Context
from .hits import Hits

_CELLS = 2**19  # numbers in a temporary array
_MOST_QUERIES = 256

# Queries, rows and scores, one entry for each pair.
Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]


class UncompiledSearch:
    """Has the interface of `search.Search`."""

    layout = None

    def __init__(self, context: Context, rows: np.ndarray, allowed: Allowed) -> None:
        self._rows, self._metric, self._allow = rows, context.metric, context.allow
        self.allowed, self.selected = allowed, count_allowed(allowed, len(rows))
        self._read = self._verified = 0

    @property
    def work(self) -> Work:
        return Work(self._read, 0, self._verified, 0)

    @np.errstate(all="ignore")
    def nearest(self, queries: np.ndarray, k: int, threads: int, answer: Answer) -> None:
        fill_with_padding(answer)
        for start, _, (owners, ids, scores) in self._chunks(queries, k, np.inf):
            places = start + owners, np.arange(len(owners)) - np.searchsorted(owners, owners)
            scores_of(answer)[places], answer.ids[places] = self._metric.sign * scores, ids

    @np.errstate(all="ignore")
    def within(
        self, queries: np.ndarray, threshold: float, threads: int, dtype: type, first_slots: np.ndarray | None = None
    ) -> list[Hits]:
        return [self._hits(count, pairs, dtype) for _, count, pairs in self._chunks(queries, 0, threshold)]

    @np.errstate(all="ignore")
    def within_first(self, queries: np.ndarray, threshold: float, threads: int) -> Hits:
        _, count, pairs = next(self._chunks(queries, 0, threshold))
        return self._hits(count, pairs, np.float64)

    def _hits(self, queries: int, pairs: Pairs, dtype: type) -> Hits:
        owners, ids, scores = pairs
        return Hits(np.bincount(owners, minlength=queries), (self._metric.sign * scores).astype(dtype), ids)

    def _chunks(self, queries: np.ndarray, k: int, threshold: float) -> Iterator[tuple[int, int, Pairs]]:
        """Yield each run of queries' start, length and pairs: the best k of each query, or with k = 0 all by id."""
        size = max(1, min(_MOST_QUERIES, _CELLS // (8 * k) if k else 4 * _CELLS // (self.selected + 1)))
        self._read += queries.size * self.selected
        span = allowed_part(self.allowed, Span(0, len(self._rows)))
        for start in range(0, len(queries), size):
            some = queries[start : start + size].astype(np.float64)
            yield start, len(some), self._find(span, some, k, np.full(len(some), threshold))

    def _find(self, span: Span, queries: np.ndarray, k: int, thresholds: np.ndarray) -> Pairs:
        waiting = 0
        found: list[Pairs] = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
        product = _Product(queries, self._metric, self._allow) if self._metric.is_euclidean else None
        size = max(1, _CELLS // max(len(queries), queries.shape[1] * 4))
        for start in range(span.start, span.stop, size):
            check_interrupt()
            stop = min(start + size, span.stop)
            ids = span.ids[start:stop] if len(span.ids) else np.arange(start, stop)
            if product:
                rows = take_rows(self._rows, ids) if len(span.ids) else widened(self._rows[start:stop])
                owners, places = product.survivors(rows, k, thresholds)
            else:
                owners, places = np.divmod(np.arange(len(queries) * len(ids)), len(ids))
            scores = self._scores(queries, owners, ids[places])
            inside = scores <= thresholds[owners]
            found.append((owners[inside], ids[places[inside]], scores[inside]))
            waiting += len(found[-1][0])
            if k and waiting > 2 * k * len(queries):
                found, waiting = [_best(found, k, thresholds)], 0
        if k:
            return _best(found, k, thresholds)
        owners, ids, scores = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(owners.astype(np.int16), kind="stable")
        return owners[order], ids[order], scores[order]

    def _scores(self, queries: np.ndarray, owners: np.ndarray, ids: np.ndarray) -> np.ndarray:
        scores, size = np.empty(len(ids)), 1 + _CELLS // 8 // queries.shape[1]
        for start in range(0, len(ids), size):
            some = slice(start, start + size)
            scores[some] = _score(
                self._metric, queries[owners[some]], take_rows(self._rows, ids[some]).astype(np.float64)
            )
        self._verified += len(ids)
        return scores


class _Product:
    """A float32 product as a filter. A row is dropped if its value is above threshold * slope + intercept."""

    def __init__(self, queries: np.ndarray, metric: Metric, allow: Allowances) -> None:
        moved, self._centre, self._slopes, self._intercepts = _product_terms(queries, metric, allow)
        self._negated, self._allow, self._is_l2 = -moved.astype(np.float32), allow, metric.kind == Kind.L2
        self._query_gaps = 2 * allow.underflow + self._is_l2 * allow.product * np.einsum("ij,ij->i", moved, moved)
        self._lowest = np.empty((len(queries), 0))  # upper bounds of different rows

    def survivors(self, rows: np.ndarray, k: int, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        allow, narrow_centre = self._allow, self._centre.astype(rows.dtype)
        centre = narrow_centre if (narrow_centre == self._centre).all() else self._centre
        centred = (rows - centre).astype(np.float32, copy=False)
        squares = np.einsum("ij,ij->i", centred, centred)
        squares[~(squares < LARGEST_SQUARE)] = np.nan
        gaps = allow.product * (squares if self._is_l2 else 2 * np.sqrt(squares + allow.underflow))
        values = row_products(self._negated, centred)
        values += (squares - gaps) / 2 if self._is_l2 else -gaps / 2
        limits = thresholds * self._slopes + self._intercepts
        if k:
            # The least of every few rows stands for one of them, which makes the partition several times cheaper.
            fold = max(1, len(rows) // (4 * k))
            whole = len(rows) // fold * fold
            least = values[:, :whole].reshape(len(values), fold, -1).min(axis=1)
            lowest = np.hstack([self._lowest, least + gaps[:whole].reshape(fold, -1).max(axis=0).astype(np.float64)])
            self._lowest = np.partition(lowest, k - 1, axis=1)[:, :k] if lowest.shape[1] >= k else lowest
            if lowest.shape[1] >= k:
                limits = np.where(np.isnan(limits), limits, np.fmin(limits, self._lowest[:, -1] + self._query_gaps))
        limits = np.nextafter(limits.astype(np.float32), np.float32(np.inf))
        return np.divmod(np.flatnonzero(~(values > limits[:, None])), len(rows))


def _product_terms(queries: np.ndarray, metric: Metric, allow: Allowances) -> tuple[np.ndarray, ...]:
    """Return the queries as the product takes them, the centre of rows and queries, and the slopes and intercepts."""
    if metric.ignores_query_length:
        slopes = np.einsum("ij,ij->i", queries, queries) ** -0.5
        intercepts = np.where((slopes > 1e-120) & (slopes < 1e120), 0.0, np.nan)
        return queries * slopes[:, None], np.zeros(queries.shape[1]), slopes, intercepts
    centre = np.nan_to_num(median_row(queries, 8), posinf=0, neginf=0)
    queries = queries - centre
    squares = np.einsum("ij,ij->i", queries, queries)
    intercepts = np.where(squares < LARGEST_SQUARE, allow.underflow - (1 - allow.product) * squares / 2, np.nan)
    return queries, centre, np.full(len(queries), 0.5), intercepts


def _best(found: list[Pairs], k: int, thresholds: np.ndarray) -> Pairs:
    """Keep each query's best k, in order, and lower the thresholds. Among equal scores the ids ascend already."""
    owners, ids, scores = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(scores, kind="stable")
    order = order[np.argsort(owners[order].astype(np.int16), kind="stable")]
    owners = owners[order]
    ranks = np.arange(len(owners)) - np.searchsorted(owners, np.arange(len(thresholds)))[owners]
    thresholds[owners[ranks == k - 1]] = scores[order[ranks == k - 1]]
    order = order[ranks < k]
    return owners[ranks < k], ids[order], scores[order]


def _score(metric: Metric, q: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The twin of `kernels.scoring`, for pairs of rows."""
    terms = _terms(metric, q, x)
    sums = np.zeros((len(terms), PARTIAL_SUMS))
    for start in range(0, terms.shape[1], PARTIAL_SUMS):
        sums[:, : terms.shape[1] - start] += terms[:, start : start + PARTIAL_SUMS]
    while (half := sums.shape[1] // 2) > 0:
        sums = sums[:, :half] + sums[:, half:]
    return terms.max(axis=1) if metric.kind == Kind.LINF else metric.sign * sums[:, 0]


def _terms(metric: Metric, q: np.ndarray, x: np.ndarray) -> np.ndarray:
    match metric.kind:
        case Kind.L2:
            return np.square(q - x)
        case Kind.INNER_PRODUCT:
            return q * x
        case Kind.L1 | Kind.LINF:
            return np.abs(q - x)
        case Kind.LP:
            return np.float_power(np.abs(q - x), metric.p)  # the C library's, as in the kernels; np.power has its own
        case Kind.MIXED:
            gaps, parameters = np.abs(q - x), metric.column_parameters(q.shape[1])
            return np.where((parameters <= 0) & (gaps > 0), 1.0, gaps) * np.abs(parameters)
        case Kind.KL:
            return _relative_entropy(q, x)
    middle = (q + x) * 0.5
    if metric.kind == Kind.CHI2:
        return np.where(middle > 0, np.square(q - middle) / middle, middle)
    return _relative_entropy(q, middle) + _relative_entropy(x, middle)


def _relative_entropy(p: np.ndarray, reference: np.ndarray) -> np.ndarray:
    from scipy.special import xlogy  # slow to import; it has the C library's logarithm, which numpy does not

    return p * xlogy(1.0, np.where(p > 0, p / reference, 1.0))

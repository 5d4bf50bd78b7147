"""Lloyd's algorithm. Every assignment is the exact nearest centroid, and no sum depends on the threads."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from adaptive_index.clustering.bounds import Bounds, bounds_pay
from adaptive_index.clustering.kernels.averaging import Clusters, average, take_labels
from adaptive_index.engine import Engine, Metric
from adaptive_index.engine.kernels.arguments import aligned_empty
from adaptive_index.engine.kernels.language import padded
from adaptive_index.engine.kernels.metrics import sign_of
from adaptive_index.engine.kernels.rows import Span, as_rows, positions_in, take_rows
from adaptive_index.engine.kernels.tuning import TUNING, Tuning, cost_of
from adaptive_index.engine.runtime.interrupts import check_interrupt
from adaptive_index.engine.runtime.threads import new_stop_flag, run
from adaptive_index.flat import swig
from adaptive_index.hooks import ordering_source

_SUMS_AT_ONCE = 2**16  # values, which stay in the second-level cache
_VALUES_AT_ONCE = 2**18
_SPLIT_SEED, _NUDGE = 1234, np.float32(1 / 1024)


class Rules(NamedTuple):
    """What is done to the centroids."""

    frozen: int = 0  # how many of the first never move
    spherical: bool = False
    whole: bool = False  # they are rounded to whole numbers


class Iteration(NamedTuple):
    objective: float  # the sum of the members' scores, before the centroids move
    imbalance: float
    splits: int
    search_seconds: float


def iterate(
    rows: np.ndarray,
    sample: Span,
    weights: np.ndarray | None,
    centroids: np.ndarray,
    metric: Metric,
    rules: Rules,
    iterations: int,
    threads: int,
    tuning: Tuning = TUNING,
) -> Iterator[Iteration]:
    """Move the centroids in place, and yield after each iteration. The weights are the sample's."""
    (k, d), count = centroids.shape, sample.stop - sample.start
    clusters = Clusters(
        centroids=centroids,
        labels=np.full(count, -1),
        scores=np.empty(count),
        weights=np.empty(0) if weights is None else weights.astype(np.float64),
        counts=np.empty(k, np.int64),
        totals=np.zeros(k),
        is_stale=np.ones(k, np.bool_),
    )
    search, averaging = (
        _Search(rows, sample, metric, threads, tuning),
        _Averaging(rows, sample, k, rules, threads, tuning),
    )
    wants_bounds, bounds = bounds_pay(metric.kind, count, k, d, iterations, tuning), None
    for iteration in range(iterations):
        check_interrupt()
        start = time.perf_counter()
        if wants_bounds and iteration and bounds is None and np.isfinite(clusters.scores).all():
            bounds = Bounds(rows, sample, metric.kind, clusters, threads, tuning)
        labels, wants_bounds = bounds.assign(clusters) if bounds else (search.assign(clusters), wants_bounds)
        bounds = bounds if wants_bounds else None
        if not take_labels(clusters, labels):
            raise RuntimeError("invalid cluster assignment: a row has no nearest centroid, as where it holds NaN")
        seconds, objective = time.perf_counter() - start, sign_of(metric.kind) * float(clusters.scores.sum())
        yield Iteration(
            objective, k * int(clusters.counts @ clusters.counts) / count**2, averaging.run(clusters), seconds
        )


class _Search:
    """Assigns by the engine's search, a piece of the sample at a time."""

    def __init__(self, rows: np.ndarray, sample: Span, metric: Metric, threads: int, tuning: Tuning) -> None:
        count, d = sample.stop - sample.start, rows.shape[1]
        self._rows, self._positions, self._threads = rows, positions_in(sample), threads
        self._engine, self._sign = Engine(d, metric, ordering_source("adaptive"), tuning=tuning), sign_of(metric.kind)
        is_in_place = rows.dtype == np.float32 and not len(sample.ids)
        self._piece = count if is_in_place else max(_VALUES_AT_ONCE // d, count // 8)
        self._whole = rows if is_in_place else take_rows(rows, self._positions) if count <= self._piece else None

    def assign(self, clusters: Clusters) -> np.ndarray:
        """Set the members' scores, and return their labels."""
        labels = np.empty(len(clusters.labels), np.int64)
        for start in range(0, len(labels), self._piece):
            some = slice(start, start + self._piece)
            queries = take_rows(self._rows, self._positions[some]) if self._whole is None else self._whole
            scores, found = self._engine.search(clusters.centroids, queries, 1, self._threads)
            np.multiply(scores[:, 0], self._sign, out=clusters.scores[some])
            labels[some] = found[:, 0]
        self._engine.reset()  # the centroids are about to move
        return labels


class _Averaging:
    def __init__(self, rows: np.ndarray, sample: Span, k: int, rules: Rules, threads: int, tuning: Tuning) -> None:
        self._rows, self._sample, self._rules, self._stop = as_rows(rows), sample, rules, new_stop_flag()
        count, d = sample.stop - sample.start, rows.shape[1]
        cost = count * cost_of(tuning.streaming, d)
        self._threads = max(1, min(threads, int(cost / tuning.thread_handover)))
        pieces = max(4 * self._threads if self._threads > 1 else 1, int(cost / tuning.brief) + 1)
        self._step = max(min(_SUMS_AT_ONCE // padded(d), -(-(k - rules.frozen) // pieces)), 1)
        self._spare: list[np.ndarray] = []

    def run(self, clusters: Clusters) -> int:
        """Move the centroids, and return how many empty clusters were filled."""
        k, frozen, rules = len(clusters.centroids), self._rules.frozen, self._rules

        def average_from(first: int) -> None:
            try:
                sums = self._spare.pop()
            except IndexError:
                sums = aligned_empty((self._step, padded(self._rows.d)), np.float64)
            average(self._rows, self._sample, clusters, first, min(first + self._step, k), sums)
            self._spare.append(sums)

        run(average_from, range(frozen, k, self._step), self._threads, self._stop)
        totals, count = clusters.totals[frozen:], len(clusters.labels)
        was_split = [] if totals.all() else _split(clusters.centroids[frozen:], totals.astype(np.float32), count)
        if rules.spherical or rules.whole:
            clusters.is_stale[frozen:][was_split] = True
            constrain(clusters.centroids, frozen + np.flatnonzero(clusters.is_stale[frozen:]), rules)
        clusters.is_stale.fill(False)
        clusters.is_stale[frozen:][was_split] = True
        return len(was_split) // 2


def _split(centroids: np.ndarray, totals: np.ndarray, members: int) -> list[int]:
    """Give each empty cluster half of another, as faiss does. Return both of each such pair."""
    draws, k, pairs = swig.real.RandomGenerator(_SPLIT_SEED), len(centroids), []
    nudges = _NUDGE * (1 - 2 * (np.arange(centroids.shape[1], dtype=np.float32) % 2))
    for empty in np.flatnonzero(totals == 0).tolist():
        chances = ((totals - 1) / np.float32(members - k)).tolist()
        donor = next((tries % k for tries in range(10 * k) if draws.rand_float() < chances[tries % k]), None)
        donor = int(totals.argmax()) if donor is None else donor
        with np.errstate(over="ignore"):
            centroids[empty], centroids[donor] = centroids[donor] * (1 + nudges), centroids[donor] * (1 - nudges)
        totals[empty] = totals[donor] = totals[donor] / 2
        pairs += [empty, donor]
    return pairs


@np.errstate(all="ignore")
def constrain(centroids: np.ndarray, which: np.ndarray, rules: Rules) -> None:
    step = 1 + _VALUES_AT_ONCE // centroids.shape[1]
    for start in range(0, len(which) * (rules.spherical or rules.whole), step):
        values = centroids[some := which[start : start + step]].astype(np.float64)
        if rules.spherical:
            lengths = np.sqrt(np.square(values).sum(axis=1, keepdims=True))  # numpy sums in one order everywhere
            values /= np.where(lengths > 0, lengths, 1)
        centroids[some] = np.trunc(values + np.copysign(0.5, values)) if rules.whole else values

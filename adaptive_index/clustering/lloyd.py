"""Lloyd's algorithm. Every assignment is the exact nearest centroid, and no sum depends on the threads."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from adaptive_index.clustering.bounds import Bounds, bounds_pay
from adaptive_index.clustering.kernels.averaging import NO_OBJECTIVE, Members, Sums, average
from adaptive_index.engine import Engine, Metric
from adaptive_index.engine.kernels.arguments import aligned_empty
from adaptive_index.engine.kernels.language import padded
from adaptive_index.engine.kernels.rows import Span, as_rows, positions_in, take_rows
from adaptive_index.engine.kernels.tuning import TUNING, Tuning, cost_of
from adaptive_index.engine.runtime.interrupts import check_interrupt
from adaptive_index.engine.runtime.threads import new_stop_flag, run
from adaptive_index.flat import swig
from adaptive_index.hooks import ordering_source

_SUMS_AT_ONCE = 2**15  # values, which stay in the second-level cache
_LEAST_VALUES_FOR_A_SUM = 32  # of the members, since it takes the room of six
_NO_WEIGHTS = np.empty(0)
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
    labels, last_labels = np.empty(count, np.int64), np.full(count, -1)
    search, bounds = _Search(rows, sample, metric, threads, tuning), None
    # Bounds give no scores. Whether they are kept depends on the processor, so how the objective is found must not.
    wants_bounds = is_summed = bounds_pay(metric.kind, count, k, d, iterations, tuning)
    shares = _NO_WEIGHTS if weights is None else weights.astype(np.float64)
    counts, objectives = np.empty(k), np.empty(k)
    totals, kind = counts if weights is None else np.empty(k), metric.kind if is_summed else NO_OBJECTIVE
    members = Members(labels, last_labels, shares, totals, centroids, objectives, rules.frozen, kind)
    steps = [members]
    if is_summed and weights is not None:  # the objective has no weights
        unweighted = members.changed(weights=_NO_WEIGHTS, totals=counts, frozen=k)
        steps = [unweighted, members.changed(objectives=np.empty(k), kind=NO_OBJECTIVE)]
    averagings = [_Averaging(rows, sample, each, threads, tuning) for each in steps]
    for iteration in range(iterations):
        check_interrupt()
        start = time.perf_counter()
        if wants_bounds and iteration:
            bounds = bounds or Bounds(rows, sample, metric.kind, centroids, labels, threads, tuning)
            wants_bounds = bounds.assign(centroids, labels)
        else:
            bounds, objective = None, search.assign(centroids, labels)
        seconds = time.perf_counter() - start
        try:
            counts[:] = np.bincount(labels, minlength=k)
        except ValueError:
            raise RuntimeError(
                "invalid cluster assignment: a row has no nearest centroid, as where it holds NaN"
            ) from None
        if weights is not None:
            totals[:] = np.bincount(labels, shares, k)
        for averaging in averagings:
            averaging.run()
        last_labels[:], free = labels, totals[rules.frozen :]
        splits = 0 if free.all() else _split(centroids[rules.frozen :], free.astype(np.float32), count)
        constrain(centroids[rules.frozen :], rules)
        imbalance = k * float(np.square(counts).sum()) / count**2
        yield Iteration(float(objectives.sum()) if is_summed else objective, imbalance, splits, seconds)


class _Search:
    """Assigns by the engine's search, a piece of the sample at a time."""

    def __init__(self, rows: np.ndarray, sample: Span, metric: Metric, threads: int, tuning: Tuning) -> None:
        count, d = sample.stop - sample.start, rows.shape[1]
        self._rows, self._positions, self._threads = rows, positions_in(sample), threads
        self._engine = Engine(d, metric, ordering_source("adaptive"), tuning=tuning)
        self._is_in_place = rows.dtype == np.float32 and not len(sample.ids)
        self._piece = max(_VALUES_AT_ONCE // d, count // 16)  # a search needs several times its queries' memory
        if count <= self._piece and not self._is_in_place:
            self._rows, self._is_in_place = take_rows(rows, self._positions), True
        self._scores = np.empty(count)

    def assign(self, centroids: np.ndarray, labels: np.ndarray) -> float:
        """Label the members, and return the sum of their scores."""
        for start in range(0, len(labels), self._piece):
            some = slice(start, start + self._piece)
            queries = self._rows[some] if self._is_in_place else take_rows(self._rows, self._positions[some])
            scores, found = self._engine.search(centroids, queries, 1, self._threads)
            self._scores[some], labels[some] = scores[:, 0], found[:, 0]
        self._engine.preparer.reset()  # the centroids are about to move
        return float(self._scores.sum())


class _Averaging:
    """Keeps the sums between iterations if they are small beside the members. Otherwise it makes them anew."""

    def __init__(self, rows: np.ndarray, sample: Span, members: Members, threads: int, tuning: Tuning) -> None:
        self._rows, self._sample, self._members, self._stop = as_rows(rows), sample, members, new_stop_flag()
        (k, d), count = members.centroids.shape, len(members.labels)
        cost = count * cost_of(tuning.streaming, d)
        self._threads = max(1, min(threads, int(cost / tuning.thread_handover)))
        pieces = max(self._threads, int(cost / tuning.brief) + 1)
        step = max(min(_SUMS_AT_ONCE // padded(d), -(-k // pieces)), 1)
        self._runs = [range(first, min(first + step, k)) for first in range(0, k, step)]
        self._kept: dict[range, Sums] = {}
        self._keeps = k * padded(d) <= max(count * d // _LEAST_VALUES_FOR_A_SUM, _SUMS_AT_ONCE)

    def run(self) -> None:
        run(self._average, self._runs, self._threads, self._stop)

    def _average(self, clusters: range) -> None:
        count, width = len(clusters), padded(self._rows.d)
        sums = self._kept.get(clusters) or Sums(
            np.ones(count, np.bool_), *aligned_empty((3, count, width), np.float64), *np.empty((2, count))
        )
        average(self._rows, self._sample, self._members, clusters.start, count, sums)
        if self._keeps:
            self._kept[clusters] = sums


def _split(centroids: np.ndarray, totals: np.ndarray, members: int) -> int:
    """Give each empty cluster half of another, as faiss does. Return how many there were."""
    draws, k, empties = swig.real.RandomGenerator(_SPLIT_SEED), len(centroids), np.flatnonzero(totals == 0).tolist()
    nudges = _NUDGE * (1 - 2 * (np.arange(centroids.shape[1], dtype=np.float32) % 2))
    for empty in empties:
        chances = ((totals - 1) / np.float32(members - k)).tolist()
        donor = next((tries % k for tries in range(10 * k) if draws.rand_float() < chances[tries % k]), None)
        donor = int(totals.argmax()) if donor is None else donor
        with np.errstate(over="ignore"):
            centroids[empty], centroids[donor] = centroids[donor] * (1 + nudges), centroids[donor] * (1 - nudges)
        totals[empty] = totals[donor] = totals[donor] / 2
    return len(empties)


def constrain(centroids: np.ndarray, rules: Rules) -> None:
    step = 1 + _VALUES_AT_ONCE // centroids.shape[1]
    for start in range(0, len(centroids) * (rules.spherical or rules.whole), step):
        values = centroids[start : start + step].astype(np.float64)
        with np.errstate(all="ignore"):
            if rules.spherical:
                lengths = np.sqrt(np.square(values).sum(axis=1, keepdims=True))  # numpy sums in one order everywhere
                values /= np.where(lengths > 0, lengths, 1)
            centroids[start : start + step] = np.trunc(values + np.copysign(0.5, values)) if rules.whole else values

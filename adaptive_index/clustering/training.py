"""Makes faiss's choices around Lloyd's algorithm: its checks, sample, starting centroids, restarts and statistics."""

import sys
import time
from typing import Any, NamedTuple

import faiss
import numpy as np

from adaptive_index.clustering.lloyd import Rules, constrain, iterate
from adaptive_index.engine import Metric
from adaptive_index.engine.kernels.metrics import sign_of
from adaptive_index.engine.kernels.rows import Span, take_rows
from adaptive_index.engine.runtime.arithmetic import with_subnormals
from adaptive_index.engine.runtime.threads import new_stop_flag, run
from adaptive_index.flat import swig
from adaptive_index.flat.inputs import as_vectors, readable_in_place
from adaptive_index.flat.openmp import between_forks

_RESTART_STRIDE = 15486557  # between the seeds of restarts
_VALUES_AT_ONCE = 2**18


class Statistics(NamedTuple):
    """Those of one iteration, by faiss's names. The times are in seconds since the first."""

    obj: float
    time: float
    time_search: float
    imbalance_factor: float
    nsplit: int


def train(
    table: Any, k: int, settings: Any, metric: Metric, weights: np.ndarray | None, given: np.ndarray
) -> tuple[np.ndarray, list[Statistics]]:
    """Return the centroids and the statistics.

    Args:
        table: The rows, as `as_table` returns them.
        settings: faiss's `ClusteringParameters`.
        given: The first starting centroids, which may be none.
    """
    return with_subnormals(_train, table, k, settings, metric, weights, given)


def _train(
    table: Any, k: int, settings: Any, metric: Metric, weights: np.ndarray | None, given: np.ndarray
) -> tuple[np.ndarray, list[Statistics]]:
    (total, d), threads, say = table.shape, faiss.omp_get_max_threads(), print if settings.verbose else _say_nothing
    _check(table, k, settings, len(given), threads)
    seed = settings.seed if settings.seed >= 0 else time.time_ns() % 2**31
    drawn = _drawn(total, k, settings, seed)
    count = total if drawn is None else len(drawn)
    if count == k:
        return as_vectors(table[:k], d).copy(), [Statistics(0.0, 0.0, 0.0, 1.0, 0)]
    say(f"Clustering {count} of {total} points in {d}D to {k} clusters, in up to {settings.niter} iterations")
    rows, sample, drawn_rows, weights = _readable(table, drawn, weights)
    rules = Rules(len(given) * settings.frozen_centroids, settings.spherical, settings.int_centroids)
    centroids, statistics = np.empty((k, d), np.float32), list[Statistics]()
    centroids[: len(given)] = given
    best, start, searching, sign = None, time.perf_counter(), 0.0, sign_of(metric.kind)
    for restart in range(max(settings.nredo, 1)):
        if settings.nredo > 1:
            say(f"Outer iteration {restart} / {settings.nredo}")
        _choose_centroids(centroids, len(given), rows, drawn_rows, settings, seed + 1 + _RESTART_STRIDE * restart)
        constrain(centroids, rules)
        last = 0.0
        for number, step in enumerate(
            iterate(rows, sample, weights, centroids, metric, rules, settings.niter, threads)
        ):
            with np.errstate(over="ignore"):
                objective, searching = float(np.float32(step.objective)), searching + step.search_seconds
            statistics.append(
                Statistics(objective, time.perf_counter() - start, searching, step.imbalance, step.splits)
            )
            figures = f"objective={objective:g} imbalance={step.imbalance:.3f} nsplit={step.splits}"
            say(f"  Iteration {number} ({statistics[-1].time:.2f} s, search {searching:.2f} s): {figures}", flush=True)
            previous, last = last, objective
            if previous and abs(previous - last) <= getattr(settings, "early_stop_threshold", -1) * abs(previous):
                break
        if best is None or sign * last < best[0]:
            best = sign * last, centroids.copy() if settings.nredo > 1 else centroids, len(statistics)
    assert best
    return best[1], statistics[: best[2]]


def _say_nothing(*words: object, flush: bool = False) -> None:
    pass


def _check(table: Any, k: int, settings: Any, given: int, threads: int) -> None:
    total, d = table.shape
    if k < 1:
        raise RuntimeError(f"the number of clusters must be at least 1, not {k}")
    if total < k:
        raise RuntimeError(
            f"Number of training points ({total}) should be at least as large as number of clusters ({k})"
        )
    if given > k:
        raise RuntimeError(f"{k} clusters need at most {k} starting centroids, not {given}")
    if settings.max_points_per_centroid == 0:
        raise RuntimeError("max_points_per_centroid = 0 leaves no rows to train on")

    def is_finite(start: int) -> bool:
        with np.errstate(over="ignore"):
            return bool(np.isfinite(as_vectors(table[start : start + step], d)).all())

    step = 1 + _VALUES_AT_ONCE // d
    may_not_be = settings.check_input_data_for_NaNs and getattr(table.dtype, "kind", "f") not in "biu"
    if may_not_be and not all(run(is_finite, range(0, total, step), threads, new_stop_flag())):
        raise RuntimeError("input contains NaN's or Inf's")
    if total < (least := k * settings.min_points_per_centroid) and not 0 < k * settings.max_points_per_centroid < total:
        advice = f"please provide at least {least} training points"
        print(f"WARNING clustering {total} points to {k} centroids: {advice}", file=sys.stderr)


def _drawn(total: int, k: int, settings: Any, seed: int) -> np.ndarray | None:
    """Return the positions of faiss's sample, in its order, or None if it keeps all rows."""
    count = k * settings.max_points_per_centroid
    if not 0 < count < total:
        return None
    if not settings.use_faster_subsampling:
        return permutation(total, seed)[:count].astype(np.int64)
    draws = swig.real.SplitMix64RandomGenerator(seed)
    return np.fromiter((draws.rand_int64() % total for _ in range(count)), np.int64, count)


def permutation(count: int, seed: int) -> np.ndarray:
    if count >= 2**31:
        raise RuntimeError(f"Dataset too large ({count}) for standard subsampling; set use_faster_subsampling=true")
    order = np.empty(count, np.int32)
    swig.real.rand_perm(faiss.swig_ptr(order), count, seed)
    return order


def _readable(
    table: Any, drawn: np.ndarray | None, weights: np.ndarray | None
) -> tuple[np.ndarray, Span, np.ndarray, np.ndarray | None]:
    """Return rows for the engine, the sample in ascending order, the same in faiss's order, and its weights."""
    rows = readable_in_place(table)
    if drawn is None:
        drawn = ascending = np.arange(len(table))
        sample = Span(0, len(table))
    else:
        ascending = np.sort(drawn)
        sample = Span(0, len(drawn), ascending)
    weights = None if weights is None else weights[ascending]
    if rows is not None and rows.dtype != np.float64:
        return rows, sample, drawn, weights
    # Only the sample is copied. It stays narrow if it is, and is otherwise rounded to float32 as in faiss.
    narrow = readable_in_place(np.ascontiguousarray(table[:1])) if isinstance(table, np.ndarray) else None
    is_narrow, step = narrow is not None and narrow.itemsize < 4, 1 + _VALUES_AT_ONCE // table.shape[1]
    copy = np.empty((len(drawn), table.shape[1]), table.dtype if is_narrow else np.float32)
    for start in range(0, len(drawn), step):
        some = table[ascending[start : start + step]]
        copy[start : start + step] = some if is_narrow else as_vectors(some, None)
    rows = readable_in_place(copy)
    assert rows is not None
    return rows, Span(0, len(drawn)), ascending.searchsorted(drawn), weights


def _choose_centroids(
    centroids: np.ndarray, given: int, rows: np.ndarray, drawn: np.ndarray, settings: Any, seed: int
) -> None:
    """Fill the places after the given ones. Those are as the last restart left them, as in faiss."""
    (k, d), method = centroids.shape, getattr(settings, "init_method", 0)
    if given < k and method == 0:
        centroids[given:] = take_rows(rows, drawn[permutation(len(drawn), seed)[given:k]])
    elif given < k:
        chooser, vectors = swig.real.ClusteringInitialization(d, k - given), take_rows(rows, drawn)
        chooser.method, chooser.seed, chooser.afkmc2_chain_length = method, seed, settings.afkmc2_chain_length
        places = faiss.swig_ptr(centroids[given:]), given, faiss.swig_ptr(centroids) if given else None
        between_forks(chooser.init_centroids, len(vectors), faiss.swig_ptr(vectors), *places)

"""Lloyd's algorithm in plain numpy, and a way to run ours beside it."""

import math

import numpy as np

from adaptive_index.clustering.lloyd import Rules, iterate
from adaptive_index.engine import Metric
from adaptive_index.engine.kernels.rows import Span
from tests import oracle
from tests.engine import support


def plain_step(rows, centroids, metric="l2", weights=None):
    """Return the objective, and the next centroids. That of an empty cluster is NaN."""
    scores, labels = (part[:, 0] for part in oracle.nearest(centroids, rows, 1, metric))
    weights = np.ones(len(rows)) if weights is None else weights.astype(np.float64)
    sums, totals = np.zeros(centroids.shape), np.zeros((len(centroids), 1))
    np.add.at(sums, labels, rows * weights[:, None])
    np.add.at(totals, (labels, 0), weights)
    with np.errstate(all="ignore"):
        means = (sums / totals).astype(np.float32)
        if metric == "ip":
            lengths = np.sqrt(np.square(means.astype(np.float64)).sum(axis=1, keepdims=True))
            means = (means / np.where(lengths > 0, lengths, 1)).astype(np.float32)
    return scores.sum(), means


def steps_agree(rows, centroids, metric="l2", iterations=6, threads=1, weights=None, values=None):
    """Yield for each iteration whether its centroids are the plain ones to the last bit but one, or were split."""
    values, centroids = rows.astype(np.float64) if values is None else values, centroids.copy()
    settings = Metric(support.KINDS[metric]), Rules(spherical=metric == "ip"), iterations, threads, support.TUNING
    objective, means = plain_step(values, centroids, metric, weights)
    for step in iterate(rows, Span(0, len(rows)), weights, centroids, *settings):
        empty = np.isnan(means).any(axis=1).sum()
        is_close = math.isclose(step.objective, objective, rel_tol=1e-9)  # users get it as float32
        with np.errstate(all="ignore"):
            differs = ~np.isclose(centroids, means, rtol=2**-22, atol=2**-148).all(axis=1)
        yield is_close and step.splits == empty and differs.sum() <= 2 * empty
        objective, means = plain_step(values, centroids, metric, weights)

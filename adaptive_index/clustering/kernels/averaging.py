"""Moves centroids to the means of their rows. Each is summed in float64 in the rows' order, whatever the threads."""

import numpy as np

from adaptive_index.engine.kernels.arguments import Bools, DoubleMatrix, Doubles, FloatMatrix, Longs, Struct
from adaptive_index.engine.kernels.language import LANES, inlined, kernel, simd, views
from adaptive_index.engine.kernels.rows import Rows, Span, load_doubles, prefetch_row, row_at, rows_ahead

_LISTED = 1024  # rows at once


class Clusters(Struct):
    """The state of Lloyd's algorithm. A *member* is a row of the sample, known by its place there."""

    centroids: FloatMatrix
    labels: Longs  # of each member
    scores: Doubles  # of each member with its centroid, lower being better
    weights: Doubles  # of each member, or empty if all are 1
    counts: Longs  # of each cluster's members
    totals: Doubles  # of their weights
    is_stale: Bools  # for each cluster: its centroid is not the mean of its present members


@kernel
def take_labels(clusters: Clusters, labels: Longs) -> bool:
    """Return False, having done a part, if a member has no label."""
    for cluster in range(len(clusters.counts)):
        clusters.counts[cluster] = 0
    for member in range(len(labels)):
        old, new = clusters.labels[member], labels[member]
        if new < 0:
            return False
        clusters.counts[new] += 1
        if new != old:
            clusters.labels[member], clusters.is_stale[new], clusters.is_stale[max(old, 0)] = new, True, True
    return True


@kernel
def average(rows: Rows, sample: Span, clusters: Clusters, first: int, stop: int, sums: DoubleMatrix) -> None:
    """Set the centroid and the total of each stale cluster from `first` to `stop`. `sums` has a line for each."""
    labels, is_stale, listed = clusters.labels, clusters.is_stale, views.on_stack(_LISTED, np.int64)
    for cluster in range(first, stop):
        if is_stale[cluster]:
            clusters.totals[cluster] = 0
            for j in range(0, rows.d, LANES):
                simd.store(sums[cluster - first], j, simd.repeat(0.0))
    member = 0
    while member < len(labels):
        count = 0
        while member < len(labels) and count < _LISTED:
            listed[count], label = member, labels[member]
            count += (label >= first) & (label < stop) & is_stale[label]
            member += 1
        _add_members(rows, sample, clusters, listed[:count], first, sums)
    for cluster in range(first, stop):
        if is_stale[cluster] and clusters.totals[cluster]:
            for j in range(rows.d):
                clusters.centroids[cluster, j] = sums[cluster - first, j] / clusters.totals[cluster]


@inlined
def _add_members(
    rows: Rows, sample: Span, clusters: Clusters, members: np.ndarray, first: int, sums: np.ndarray
) -> None:
    ahead = rows_ahead(rows)
    for i in range(len(members)):
        if i + ahead < len(members) and rows.d > LANES:
            prefetch_row(rows, row_at(sample, members[i + ahead]))
        member = members[i]
        row, label, weight = row_at(sample, member), clusters.labels[member], 1.0
        if len(clusters.weights):
            weight = clusters.weights[member]
        clusters.totals[label] += weight
        own = sums[label - first]
        for j in range(0, rows.d, LANES):
            simd.store(own, j, simd.load(own, j) + load_doubles(rows, row, j) * weight)

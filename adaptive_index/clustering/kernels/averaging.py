"""Moves centroids to the means of their rows. A *member* is a row of the sample, known by its place there.

A cluster's float64 sums change only by the members that join or leave it, in the members' order, whatever the threads.
Their rounding errors are measured. Once those could show, as after an outlier has left, the cluster is summed afresh.
"""

import numpy as np

from adaptive_index.engine.kernels.arguments import Bools, DoubleMatrix, Doubles, FloatMatrix, Longs, Struct
from adaptive_index.engine.kernels.language import LANES, inlined, kernel, simd, subroutine, views
from adaptive_index.engine.kernels.metrics import INNER_PRODUCT, L2
from adaptive_index.engine.kernels.rows import Rows, Span, load_doubles, load_some, prefetch_row, row_at, rows_ahead
from adaptive_index.engine.kernels.scoring import common_score

_LISTED = 1024  # members at once
_LARGEST_ERROR = 2.0**-36  # of a sum, which float32 will round by 2^-24
_LEAST_OBJECTIVE = 2.0**-16  # of the terms that it is the difference of
NO_OBJECTIVE = -1


class Members(Struct):
    labels: Longs
    last_labels: Longs  # those that the sums stand for
    weights: Doubles  # empty if all are 1
    totals: Doubles  # of each cluster's weights
    centroids: FloatMatrix
    objectives: Doubles  # the sum of the scores of each cluster's members, before its centroid moves
    frozen: int  # how many of the first centroids stay where they are
    kind: int  # the metric of the objective, or NO_OBJECTIVE


class Sums(Struct):
    """Those of a run of clusters."""

    is_afresh: Bools  # it is to be summed from nothing
    values: DoubleMatrix
    errors: DoubleMatrix
    # Under L2 the objective follows from the members' squared distances to where the centroid once was.
    anchors: DoubleMatrix
    squares: Doubles
    turnover: Doubles  # all that has been added to that sum or taken from it


@kernel
def average(rows: Rows, sample: Span, members: Members, first: int, count: int, sums: Sums) -> None:
    """Move `count` centroids from `first` on."""
    _update(rows, sample, members, first, count, sums, True)
    doubtful = 0
    for own in range(count):
        is_precise = _set_objective(members, first + own, own, sums)
        sums.is_afresh[own] = not (is_precise or sums.is_afresh[own])
        doubtful += sums.is_afresh[own]
    if doubtful:
        _update(rows, sample, members, first, count, sums, False)
    for own in range(count):
        cluster = first + own
        if sums.is_afresh[own]:
            _set_objective(members, cluster, own, sums)
        sums.is_afresh[own] = False
        if cluster >= members.frozen and members.totals[cluster]:
            centroid, values, total = members.centroids[cluster], sums.values[own], members.totals[cluster]
            for j in range(rows.d):
                centroid[j] = values[j] / total


@subroutine
def _update(rows: Rows, sample: Span, members: Members, first: int, count: int, sums: Sums, has_moves: bool) -> None:
    labels, is_afresh = members.labels, sums.is_afresh
    last_labels = members.last_labels if has_moves else labels
    for own in range(count):
        if is_afresh[own]:
            sums.squares[own] = sums.turnover[own] = 0
            for j in range(0, rows.d, LANES):
                simd.store(sums.values[own], j, simd.repeat(0.0))
                simd.store(sums.errors[own], j, simd.repeat(0.0))
                anchor = load_some(members.centroids[first + own], j, rows.d - j)
                simd.store(sums.anchors[own], j, simd.convert(anchor, np.float64))
    listed, member, ahead = views.on_stack(_LISTED, np.int64), 0, rows_ahead(rows)
    while member < len(labels):
        size = 0
        while member < len(labels) and size < _LISTED - 1:  # one that leaves is listed by its complement
            new, old = labels[member] - first, last_labels[member] - first
            listed[size] = member
            size += (new >= 0) & (new < count) & (is_afresh[min(max(new, 0), count - 1)] | (new != old))
            if new != old and 0 <= old < count and not is_afresh[old]:
                listed[size], size = ~member, size + 1
            member += 1
        for i in range(size):
            if i + ahead < size and rows.d > LANES:
                prefetch_row(rows, row_at(sample, max(listed[i + ahead], ~listed[i + ahead])))
            moved, sign = max(listed[i], ~listed[i]), 1 if listed[i] >= 0 else -1
            own = (labels[moved] if sign > 0 else last_labels[moved]) - first
            weight = sign * (members.weights[moved] if len(members.weights) else 1.0)
            _add(rows, row_at(sample, moved), weight, members.kind, own, sums)


@inlined
def _add(rows: Rows, row: int, weight: float, kind: int, own: int, sums: Sums) -> None:
    values, errors = sums.values[own], sums.errors[own]
    for j in range(0, rows.d, LANES):
        before, term = simd.load(values, j), load_doubles(rows, row, j) * weight
        after = before + term
        added = after - before
        simd.store(values, j, after)
        simd.store(errors, j, simd.load(errors, j) + simd.magnitude((before - (after - added)) + (term - added)))
    if kind == L2:
        square = common_score(rows, L2, sums.anchors[own], row)
        sums.squares[own] += weight * square
        sums.turnover[own] += square


@subroutine
def _set_objective(members: Members, cluster: int, own: int, sums: Sums) -> bool:
    """Return whether it and the sums are precise."""
    centroid, total, zeros = members.centroids[cluster], members.totals[cluster], simd.repeat(0.0)
    products = moves = excess = zeros
    for j in range(0, len(centroid), LANES):
        values, anchor = simd.load(sums.values[own], j), simd.load(sums.anchors[own], j)
        excess = excess + simd.larger(zeros, simd.load(sums.errors[own], j) - simd.magnitude(values) * _LARGEST_ERROR)
        move = simd.convert(load_some(centroid, j, len(centroid) - j), np.float64)
        if members.kind != INNER_PRODUCT:
            move, values = move - anchor, values - anchor * total
        products, moves = products + move * values, moves + move * move
    is_precise = simd.total(excess) == 0
    if members.kind == L2:
        shift = total * simd.total(moves)
        members.objectives[cluster] = sums.squares[own] + shift - 2 * simd.total(products) if total else 0.0
        return is_precise and members.objectives[cluster] >= _LEAST_OBJECTIVE * (sums.turnover[own] + shift)
    members.objectives[cluster] = simd.total(products) if total else 0.0
    return is_precise

"""Puts similar rows side by side, so that a strip or a block is abandoned as one. It affects speed alone."""

import numpy as np

from ..kernels import simd
from ..kernels.arrays import FloatMatrix, Ints, Longs
from ..kernels.groups import PRUNED_KERNELS
from ..kernels.selecting import HIGHEST_KEY, count_up_to, cutoff
from ..kernels.simd import LANES
from ..runtime.compiling import step
from ..runtime.threads import run
from .format import STRIP

_SAMPLE, _TRIAL_SAMPLE = 256, 64
_DISTINCT = 0.75  # of a group's variance is left within its two parts
_POWER_STEPS, _TWO_MEANS_STEPS = 2, 3


def split_into_blocks(
    points: np.ndarray, ids: np.ndarray, small: int, most: int, threads: int, stop: np.ndarray
) -> list[np.ndarray]:
    """Return groups of at most `most` ids, each in ascending order. Cuts follow gaps in the data, so sizes vary.

    A group of more than `small` is also split if it falls into distinct parts, which could not share one step.
    """

    def split(group: np.ndarray) -> list[np.ndarray]:
        if len(group) > most or (len(group) > small and _has_distinct_parts(points, group)):
            return np.split(group, [_split(points, group, 1, len(group))])
        return [group]

    blocks, groups = [], [ids]
    while groups:
        parts = run(split, groups, threads, stop)
        if stop[0]:
            return []
        blocks += [some[0] for some in parts if len(some) == 1]
        groups = [half for some in parts if len(some) == 2 for half in some]
    return blocks


@np.errstate(all="ignore")
def _has_distinct_parts(points: np.ndarray, ids: np.ndarray) -> bool:
    few = ids[:: 1 + len(ids) // _TRIAL_SAMPLE].copy()
    cut = _split(points, few, 1, len(few))
    whole, left, right = (len(some) * points[some].var(axis=0).sum() for some in (few, few[:cut], few[cut:]))
    return bool(left + right < _DISTINCT * whole)


def order_into_strips(points: np.ndarray, ids: np.ndarray) -> None:
    """Reorder the ids so that each strip's points are close together."""
    _split(points, ids, STRIP, STRIP)


def _split(points: np.ndarray, ids: np.ndarray, multiple: int, smallest: int) -> int:
    keys, spare = np.empty(len(ids) + LANES, np.int32), np.empty(len(ids) + 1, np.int64)
    vectors, ends = np.empty((3, points.shape[1]), np.float32), np.empty(len(ids) // max(smallest, 1) + 2, np.int64)
    return _split_again_and_again(points, ids, multiple, smallest, vectors, keys, spare, ends)


@PRUNED_KERNELS.kernel
def _split_again_and_again(
    points: FloatMatrix,
    ids: Longs,
    multiple: int,
    smallest: int,
    vectors: FloatMatrix,
    keys: Ints,
    spare: Longs,
    ends: Longs,
) -> int:
    """Split `ids` in place at a multiple of `multiple`, and go on in parts above `smallest`. Return the first cut."""
    start, depth, first_cut = 0, 0, 0
    ends[0] = len(ids)
    while depth >= 0:
        if first_cut and ends[depth] - start <= smallest:
            start, depth = ends[depth], depth - 1
        else:
            cut = start + _bisect(points, ids[start : ends[depth]], multiple, vectors, keys, spare)
            first_cut, depth = first_cut or max(cut, 1), depth + 1
            ends[depth] = cut
    return first_cut


@step
def _bisect(
    points: np.ndarray, ids: np.ndarray, multiple: int, vectors: np.ndarray, keys: np.ndarray, spare: np.ndarray
) -> int:
    size = len(ids)
    if size <= multiple:
        return size
    mean, direction = vectors[0], vectors[1]
    boundary = _find_direction(points, ids[:: 1 + size // min(_SAMPLE, 24 + size // 8)], mean, direction, vectors[2])
    for i in range(size):
        keys[i] = _ordered_bits(_along(points[ids[i]], mean, direction) - boundary)
    simd.store(keys, size, simd.repeat(np.int32(HIGHEST_KEY)))
    # A lopsided cut is limited, which bounds the depth.
    left = min(max(count_up_to(keys, size, 0), size // 8), size - size // 8)
    left = max(1, min((left + multiple // 2) // multiple, (size - 1) // multiple)) * multiple
    limit = cutoff(keys, size, -HIGHEST_KEY, HIGHEST_KEY - 1, left, left)
    ties = left - count_up_to(keys, size, limit - 1)
    lefts = rights = 0
    for i in range(size):
        tied = (keys[i] == limit) & (ties > 0)
        goes_left = (keys[i] < limit) | tied
        ids[lefts] = spare[rights] = ids[i]
        lefts, rights, ties = lefts + goes_left, rights + (not goes_left), ties - tied
    for i in range(rights):
        ids[lefts + i] = spare[i]
    return lefts


@step
def _ordered_bits(value: float) -> int:
    bits = int(np.float32(0.0 if np.isnan(value) else min(abs(value), 1e38)).view(np.int32))
    return -bits if value < 0 else bits


@step
def _find_direction(
    points: np.ndarray, sample: np.ndarray, mean: np.ndarray, direction: np.ndarray, update: np.ndarray
) -> float:
    """Set the mean and a direction that parts the sample: the principal one, refined by two-means. Return the cut."""
    for j in range(len(mean)):
        mean[j] = update[j] = 0
    for row in sample:
        _add_offset(update, points[row], mean, 1 / len(sample))
    for j in range(len(mean)):
        mean[j] = update[j]
        direction[j] = points[sample[0], j] - mean[j]
    boundary = 0.0
    for iteration in range(_POWER_STEPS + _TWO_MEANS_STEPS):
        for j in range(len(mean)):
            update[j] = 0
        above = 0
        for row in sample:
            position = _along(points[row], mean, direction)
            above += position > boundary
            _add_offset(update, points[row], mean, position if iteration < _POWER_STEPS else position > boundary)
        length = np.sqrt(_along_itself(update))
        if not 0 < length < np.inf:
            break
        for j in range(len(mean)):
            direction[j] = update[j] / length
        if iteration >= _POWER_STEPS:  # halfway between the two sides' means
            boundary = length * (1 / max(above, 1) - 1 / max(len(sample) - above, 1)) / 2
    return boundary


@step
def _along(point: np.ndarray, mean: np.ndarray, direction: np.ndarray) -> float:
    sums = simd.repeat(np.float32(0))
    for j in range(0, len(point), LANES):
        sums = simd.multiply_add(simd.load(point, j) - simd.load(mean, j), simd.load(direction, j), sums)
    return simd.total(sums)


@step
def _along_itself(vector: np.ndarray) -> float:
    sums = simd.repeat(0.0)
    for j in range(0, len(vector), LANES):
        values = simd.convert(simd.load(vector, j), np.float64)
        sums = simd.multiply_add(values, values, sums)
    return simd.total(sums)


@step
def _add_offset(target: np.ndarray, point: np.ndarray, mean: np.ndarray, weight: float) -> None:
    for j in range(0, len(point), LANES):
        simd.store(target, j, simd.multiply_add(simd.load(point, j) - simd.load(mean, j), weight, simd.load(target, j)))

"""Splits a group of rows into two of similar ones. It affects speed alone."""

import numpy as np

from ..arguments import FloatMatrix, Floats, Longs
from ..language import LANES, inlined, kernel, simd, subroutine, views
from ..selecting import count_up_to, cutoff, pad

_SAMPLE = 256
_POWER_STEPS, _TWO_MEANS_STEPS = 2, 3
_FURTHEST = 1e37
_DEEPEST = 512  # each cut leaves at most 7/8, and half a multiple more


def split(points: np.ndarray, ids: np.ndarray, multiple: int, smallest: int) -> int:
    """Split `ids` in place at a multiple of `multiple`, and go on in parts above `smallest`. Return the first cut."""
    keys, spare = np.empty(len(ids) + LANES, np.float32), np.empty(len(ids) + 1, np.int64)
    return _split_again_and_again(points, ids, multiple, smallest, np.empty((3, points.shape[1]), "f"), keys, spare)


@kernel
def _split_again_and_again(
    points: FloatMatrix, ids: Longs, multiple: int, smallest: int, vectors: FloatMatrix, keys: Floats, spare: Longs
) -> int:
    start, depth, first_cut, ends = 0, 0, 0, views.on_stack(_DEEPEST, np.int64)
    ends[0] = len(ids)
    while depth >= 0:
        if first_cut and ends[depth] - start <= smallest:
            start, depth = ends[depth], depth - 1
        else:
            cut = start + _bisect(points, ids[start : ends[depth]], multiple, vectors, keys, spare)
            first_cut, depth = first_cut or max(cut, 1), depth + 1
            ends[depth] = cut
    return first_cut


@inlined
def _bisect(
    points: np.ndarray, ids: np.ndarray, multiple: int, vectors: np.ndarray, keys: np.ndarray, spare: np.ndarray
) -> int:
    size = len(ids)
    if size <= multiple:
        return size
    mean, direction = vectors[0], vectors[1]
    stride = 1 + size // min(_SAMPLE, 24 + size // 8)
    sample = spare[: (size + stride - 1) // stride]
    for i in range(len(sample)):
        sample[i] = ids[i * stride]
    boundary = _find_direction(points, sample, mean, direction, vectors[2])
    for i in range(size):
        position = _along(points[ids[i]], mean, direction) - boundary
        keys[i] = position if abs(position) < _FURTHEST else 0
    pad(keys, size)
    # A lopsided cut is limited, which bounds the depth.
    left = min(max(count_up_to(keys, size, 0), size // 8), size - size // 8)
    left = max(1, min((left + multiple // 2) // multiple, (size - 1) // multiple)) * multiple
    limit, ties = cutoff(keys, size, 2 * _FURTHEST, left, left), left
    for i in range(size):
        ties -= keys[i] < limit
    lefts = rights = 0
    for i in range(size):
        tied = (keys[i] == limit) & (ties > 0)
        goes_left = ((keys[i] < limit) | tied) & (lefts < left)
        ids[lefts] = spare[rights] = ids[i]
        lefts, rights, ties = lefts + goes_left, rights + (not goes_left), ties - tied
    for i in range(rights):
        ids[lefts + i] = spare[i]
    return lefts


@subroutine
def _find_direction(
    points: np.ndarray, sample: np.ndarray, mean: np.ndarray, direction: np.ndarray, update: np.ndarray
) -> float:
    """Set the mean and a direction that parts the sample: the principal one, refined by two-means. Return the cut."""
    for j in range(len(mean)):
        mean[j] = update[j] = 0
    for i in range(len(sample)):
        _add_offset(update, points[sample[i]], mean, 1 / len(sample))
    for j in range(len(mean)):
        mean[j] = update[j]
        direction[j] = points[sample[0], j] - mean[j]
    boundary = 0.0
    for iteration in range(_POWER_STEPS + _TWO_MEANS_STEPS):
        for j in range(len(mean)):
            update[j] = 0
        above = 0
        for i in range(len(sample)):
            row = sample[i]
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


@inlined
def _along(point: np.ndarray, mean: np.ndarray, direction: np.ndarray) -> float:
    sums = simd.repeat(np.float32(0))
    for j in range(0, len(point), LANES):
        sums = simd.multiply_add(simd.load(point, j) - simd.load(mean, j), simd.load(direction, j), sums)
    return simd.total(sums)


@inlined
def _along_itself(vector: np.ndarray) -> float:
    sums = simd.repeat(0.0)
    for j in range(0, len(vector), LANES):
        values = simd.convert(simd.load(vector, j), np.float64)
        sums = simd.multiply_add(values, values, sums)
    return simd.total(sums)


@inlined
def _add_offset(target: np.ndarray, point: np.ndarray, mean: np.ndarray, weight: float) -> None:
    for j in range(0, len(point), LANES):
        simd.store(target, j, simd.multiply_add(simd.load(point, j) - simd.load(mean, j), weight, simd.load(target, j)))

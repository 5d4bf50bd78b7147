"""Puts similar rows side by side, so that a strip or a block is abandoned as one. It affects speed alone."""

import numpy as np

from ..kernels.building.clustering import split
from ..kernels.segments import STRIP
from ..runtime.threads import run

_TRIAL_SAMPLE = 64
_LEADING_COLUMNS = 96  # after a rotation, these hold the directions in which a block is cut
_DISTINCT = 0.75  # of a group's variance is left within its two parts


def split_into_blocks(
    points: np.ndarray, ids: np.ndarray, small: int, most: int, threads: int, stop: np.ndarray
) -> list[np.ndarray]:
    """Return groups of at most `most` ids, each in ascending order. Cuts follow gaps in the data, so sizes vary.

    A group of more than `small` is also split if it falls into distinct parts, which could not share one centre.
    """

    def parts_of(group: np.ndarray) -> list[np.ndarray]:
        if len(group) > most or (len(group) > small and _has_distinct_parts(points, group)):
            return np.split(group, [split(points, group, 1, len(group))])
        return [group]

    blocks, groups = [], [ids]
    while groups:
        parts = run(parts_of, groups, threads, stop)
        if stop[0]:
            return []
        blocks += [some[0] for some in parts if len(some) == 1]
        groups = [half for some in parts if len(some) == 2 for half in some]
    return blocks


@np.errstate(all="ignore")
def _has_distinct_parts(points: np.ndarray, ids: np.ndarray) -> bool:
    few = ids[:: 1 + len(ids) // _TRIAL_SAMPLE].copy()
    cut = split(points, few, 1, len(few))
    whole, left, right = (len(some) * points[some].var(axis=0).sum() for some in (few, few[:cut], few[cut:]))
    return bool(left + right < _DISTINCT * whole)


def order_into_strips(points: np.ndarray, is_rotated: bool) -> np.ndarray:
    """Return an order in which each strip's points are close together."""
    order = np.arange(len(points))
    split(np.ascontiguousarray(points[:, :_LEADING_COLUMNS]) if is_rotated else points, order, STRIP, STRIP)
    return order

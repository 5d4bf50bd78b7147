"""How many columns a head needs. A wider one costs more to multiply, and leaves fewer survivors to refine.

Visits fall into classes by how far their radius reaches, and each class learns its width from the survivors of earlier
visits. This affects speed alone, so threads share it with no lock.
"""

import numpy as np

from ..arguments import Floats, Longs, Struct
from ..language import LANES, inlined, simd, subroutine, views
from ..segments import CHUNK
from ..tuning import Tuning
from .sorting import counts_to_starts

_CLASSES = 48
_TRUSTED_SAMPLES = 8
_MOST_GROUPS = 8  # that count in one sample; a larger step would overshoot
_LEAST_SHARE, _MOST_SHARE = 0.05, 3.0  # of a head's own time, for its survivors


class HeadWidths(Struct):
    widths: Floats  # for each class
    samples_seen: Longs


def new_head_widths(width: int) -> HeadWidths:
    """Guess the widths. A radius that reaches halfway to a typical row, by their squares, needs every column."""
    shares = np.arange(_CLASSES, 0, -1) / (_CLASSES - 1)
    widths = np.maximum(CHUNK, width * np.minimum(1.6 * shares, 1) ** 2)
    return HeadWidths(widths.astype(np.float32), np.zeros(_CLASSES, np.int64))


@inlined
def width_class(visit: np.record, block: np.record) -> int:
    """The larger a radius is beside the distance to the rows, the lower the class and the wider the head."""
    share = visit.radius**2 / (visit.square + block.mean_square)
    return _CLASSES - 1 - int(share * (_CLASSES - 1)) if 0 <= share < 1 else 0


@subroutine
def sort_by_class(visits: np.ndarray, block: np.record, sequence: np.ndarray) -> None:
    starts = views.on_stack(_CLASSES, np.int64)
    for number in range(_CLASSES):
        starts[number] = 0
    for i in range(len(visits)):
        starts[width_class(visits[i], block)] += 1
    counts_to_starts(starts, 0)
    for i in range(len(visits)):
        number = width_class(visits[i], block)
        sequence[starts[number]] = i
        starts[number] += 1


@inlined
def width_for(learnt: HeadWidths, number: int, most: int) -> int:
    return min(max(int(learnt.widths[number] + CHUNK / 2) & -CHUNK, CHUNK), most)


@inlined
def is_trusted(learnt: HeadWidths, number: int) -> bool:
    return learnt.samples_seen[number] >= _TRUSTED_SAMPLES


@subroutine
def later_share(point: np.ndarray, centre: np.ndarray, visit: np.record, width: int) -> float:
    """Return about the share of a query's squared offset that lies in the later half of the head. It is positive."""
    squares = simd.repeat(np.float32(0))
    for j in range(width // 2 & -LANES, width, LANES):
        offset = simd.load(point, j) * visit.block_length - simd.load(centre, j)
        more = simd.multiply_add(offset, offset, squares)
        squares = simd.if_above(simd.lane_numbers(), width // 2 - j - 1, more, squares)
    return (simd.total(squares) + 1e-36) / (visit.square + 1e-36)


@inlined
def learn_width(
    learnt: HeadWidths, number: int, groups: int, width: int, most: int, rejected: float, later: float, tuning: Tuning
) -> None:
    """Move a class's width towards that at which needless survivors take their share of the time."""
    refining = rejected * (most + tuning.refining_overhead) * tuning.refining_slowness
    share = refining / (width + tuning.test_columns)
    # The less of a distance the head's later columns hold, the fewer survivors more columns would rule out.
    wanted = min(max(tuning.survivor_share / later, _LEAST_SHARE), _MOST_SHARE)
    learnt.samples_seen[number] += 1
    rate = max(tuning.least_rate * min(groups, _MOST_GROUPS), 1 / (_TRUSTED_SAMPLES + learnt.samples_seen[number]))
    changed = learnt.widths[number] * (1 + rate * (share / wanted - 1))
    learnt.widths[number] = min(max(changed, CHUNK), 2 * width, most + CHUNK)

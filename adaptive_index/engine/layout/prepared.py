"""A whole, unchanging state of preparation: one basis and ordering, and the segments that hold the first rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..kernels.arrays import aligned_copy
from ..kernels.products import INTERLEAVED_BYTES
from ..kernels.simd import padded
from ..ordering import FittedOrdering
from .allowances import Allowances, allowances
from .basis import Basis
from .format import STRIP, WORD, Segment

SAMPLE_ROWS = 4096


@dataclass(frozen=True)
class PlacedSegment:
    """A segment, and which rows it stands for: `count` of them, from position `first` on."""

    segment: Segment
    first: int
    count: int
    unindexed: np.ndarray  # positions in it of rows that are not finite, or too far out; they are scanned plainly
    removed: int = 0  # rows whose codes are still in it

    def without(self, kept: np.ndarray, first: int) -> "PlacedSegment":
        """`kept` has a flag for each of its rows."""
        count = int(np.count_nonzero(kept))
        if count == self.count:
            return replace(self, first=first)
        ids = self.segment.ids
        if self.count - count == 1:  # the commonest removal needs no table of new positions
            gone = np.int32(kept.argmin())
            ids, was_gone = ids - (ids > gone), ids == gone
            ids[was_gone] = -1
            unindexed = self.unindexed[self.unindexed != gone]
            unindexed = unindexed - (unindexed > gone)
        else:
            positions = np.append(np.cumsum(kept, dtype=np.int32) * kept - 1, np.int32(-1))  # -1 maps to itself
            ids, unindexed = positions[ids], positions[self.unindexed[kept[self.unindexed]]].astype(np.int64)
        return PlacedSegment(self.segment._replace(ids=ids), first, count, unindexed, self.removed + self.count - count)


@dataclass(frozen=True)
class Layout:
    basis: Basis
    ordering: FittedOrdering
    segments: tuple[PlacedSegment, ...]  # of consecutive rows

    @cached_property
    def allow(self) -> Allowances:
        return allowances(len(self.basis.origin), self.basis.is_rotated)

    @cached_property
    def covered(self) -> int:
        return sum(placed.count for placed in self.segments)

    @cached_property
    def most_strips(self) -> int:
        return max(int(placed.segment.blocks["strips"].max(initial=1)) for placed in self.segments)

    @cached_property
    def removed(self) -> int:
        return sum(placed.removed for placed in self.segments)

    @cached_property
    def unindexed(self) -> np.ndarray:
        return np.concatenate([placed.first + placed.unindexed for placed in self.segments])

    @property
    def nbytes(self) -> int:
        arrays = [*self.basis, *(array for placed in self.segments for array in (*placed.segment, placed.unindexed))]
        return sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))

    def copy(self) -> "Layout":
        basis = Basis._make(part.copy() if isinstance(part, np.ndarray) else part for part in self.basis)
        segments = tuple(
            replace(placed, segment=Segment._make(map(aligned_copy, placed.segment)), unindexed=placed.unindexed.copy())
            for placed in self.segments
        )
        return Layout(basis, self.ordering, segments)

    def without(self, kept: np.ndarray) -> "Layout | None":
        segments, first = [], 0
        for placed in self.segments:
            rest = placed.without(kept[placed.first : placed.first + placed.count], first)
            if rest.count:
                segments.append(rest)
                first += rest.count
        return replace(self, segments=tuple(segments)) if segments else None


def decoded_sample(segment: Segment, width: int) -> np.ndarray:
    """Return shuffled rows in the basis, as their column codes give them. The rows themselves may be on disk."""
    present = np.flatnonzero(segment.ids >= 0)
    slots = np.random.default_rng(0).choice(present, min(len(present), SAMPLE_ROWS), replace=False)
    strips = slots // STRIP
    numbers = np.searchsorted(segment.blocks["first_strip"], strips, "right") - 1
    first, count = segment.blocks["first_strip"][numbers], segment.blocks["strips"][numbers]
    starts = (first * (padded(width, WORD) - 1) + strips) * STRIP + INTERLEAVED_BYTES[slots % STRIP]
    sample = np.empty((len(slots), width), np.float32)
    for column in range(width):
        sample[:, column] = segment.columns[starts + column * STRIP * count]
    sample *= segment.strips["step"][strips, None]
    sample += segment.rotated_centres[numbers, :width]
    return sample

"""A whole, unchanging state of preparation: one basis and ordering, and the segments that hold the first rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..kernels.arguments import aligned_copy
from ..kernels.building.projecting import Basis
from ..kernels.distance import Geometry
from ..kernels.language import padded
from ..kernels.metrics import Metric
from ..kernels.scans.visiting import LayoutSizes, PreparedRows
from ..kernels.segments import Segment, decode, segment_shapes
from ..kernels.stages.widths import HeadWidths, new_head_widths
from ..ordering import FittedOrdering
from .basis import geometry_of

SAMPLE_ROWS = 4096

Part = TypeVar("Part", Basis, Segment)


class SegmentSize(NamedTuple):
    rows: int
    removed: int = 0
    updated: int = 0


@dataclass(frozen=True)
class PlacedSegment:
    """A segment, and which rows it stands for: `count` of them, from position `first` on."""

    segment: Segment
    first: int
    count: int
    unindexed: np.ndarray  # positions in it of rows that are not finite, too far out or updated; scanned plainly
    removed: int = 0  # rows whose codes are still in it
    updated: int = 0  # rows whose codes are out of date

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
        removed = self.removed + self.count - count
        return PlacedSegment(self.segment.changed(ids=ids), first, count, unindexed, removed, self.updated)

    def with_updated(self, positions: np.ndarray) -> "PlacedSegment":
        """Leave the rows at these positions to the plain scan. They ascend, and are counted in the whole index."""
        own = positions[(positions >= self.first) & (positions < self.first + self.count)] - self.first
        if len(own) == 0:
            return self
        places = self.unindexed.searchsorted(own)
        is_new = np.append(self.unindexed, -1)[places] != own
        unindexed, ids = np.insert(self.unindexed, places[is_new], own[is_new]), self.segment.ids.copy()
        ids[ids == own[0] if len(own) == 1 else np.isin(ids, own, kind="table")] = -1
        segment = self.segment.changed(ids=ids)
        updated = self.updated + len(unindexed) - len(self.unindexed)
        return replace(self, segment=segment, unindexed=unindexed, updated=updated)


@dataclass(frozen=True)
class Layout:
    basis: Basis
    geometry: Geometry
    ordering: FittedOrdering | None  # None in a stored layout, until a search needs it
    segments: tuple[PlacedSegment, ...]  # of consecutive rows
    head_widths: HeadWidths

    @classmethod
    def of(
        cls, basis: Basis, d: int, metric: Metric, ordering: FittedOrdering | None, segments: tuple[PlacedSegment, ...]
    ) -> "Layout":
        geometry = geometry_of(basis, d, metric)
        return cls(basis, geometry, ordering, segments, new_head_widths(basis.width))

    @cached_property
    def covered(self) -> int:
        return sum(placed.count for placed in self.segments)

    @cached_property
    def segment_sizes(self) -> tuple[SegmentSize, ...]:
        return tuple(SegmentSize(placed.count, placed.removed, placed.updated) for placed in self.segments)

    @cached_property
    def sizes(self) -> LayoutSizes:
        blocks = max(len(placed.segment.blocks) for placed in self.segments)
        rows = max(int(placed.segment.blocks["rows"].max(initial=1)) for placed in self.segments)
        return LayoutSizes(1 << blocks.bit_length(), padded(rows, 1024), self.basis.width, len(self.basis.places))

    @cached_property
    def prepared_rows(self) -> PreparedRows:
        segments = tuple(placed.segment for placed in self.segments)
        return PreparedRows(
            basis=self.basis,
            geometry=self.geometry,
            segments=segments,
            first_rows=np.array([placed.first for placed in self.segments]),
            first_slots=np.cumsum([0, *(len(segment.ids) for segment in segments)]),
            covered=self.covered,
            unindexed=np.concatenate([placed.first + placed.unindexed for placed in self.segments]),
            head_widths=self.head_widths,
        )

    @property
    def nbytes(self) -> int:
        return self.basis.nbytes + sum(placed.segment.nbytes + placed.unindexed.nbytes for placed in self.segments)

    def copy(self) -> "Layout":
        basis = _copied(self.basis)
        geometry = self.geometry.changed(routing_columns=basis.routing_columns)
        segments = [replace(one, segment=_copied(one.segment), unindexed=one.unindexed.copy()) for one in self.segments]
        return replace(self, basis=basis, geometry=geometry, segments=tuple(segments))

    def without(self, kept: np.ndarray) -> "Layout | None":
        segments, first = [], 0
        for placed in self.segments:
            rest = placed.without(kept[placed.first : placed.first + placed.count], first)
            if rest.count:
                segments.append(rest)
                first += rest.count
        return replace(self, segments=tuple(segments)) if segments else None

    def with_updated(self, positions: np.ndarray) -> "Layout":
        return replace(self, segments=tuple(placed.with_updated(positions) for placed in self.segments))

    def decoded_sample(self) -> np.ndarray:
        """Return shuffled rows as the ordering knows them, from their codes. The rows themselves may be on disk."""
        segment = max((placed.segment for placed in self.segments), key=lambda segment: len(segment.ids))
        slots, places = int(segment.blocks["rows"].sum()), self.basis.places
        if slots == 0:
            return np.zeros((1, len(places)), np.float32)
        some = np.random.default_rng(0).choice(slots, min(slots, SAMPLE_ROWS), replace=False)
        return decode(segment, some, len(places)).take(places, axis=1)


def shapes_in(basis: Basis, d: int, block_rows: np.ndarray) -> dict[str, tuple[int, ...]]:
    """Return the shapes of a segment's arrays."""
    return segment_shapes(block_rows, d, basis.width, len(basis.places), len(basis.routing_columns), basis.unit_queries)


def _copied(struct: Part) -> Part:
    arrays = {name: part for name, part in struct.as_dict().items() if isinstance(part, np.ndarray)}
    copies: dict[str, Any] = {name: aligned_copy(array) for name, array in arrays.items()}
    return struct.changed(**copies)

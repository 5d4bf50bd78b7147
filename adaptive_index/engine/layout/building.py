"""Builds a segment from rows that it reads a piece at a time, so that their owner may change them in between."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..kernels.building.projecting import Basis, offsets_from, rotated_precisely, rotated_roughly
from ..kernels.distance import LONGEST
from ..kernels.language import padded
from ..kernels.metrics import Metric, is_euclidean
from ..kernels.segments import LARGEST_BLOCK, Segment, empty_segment
from ..kernels.tuning import Tuning
from ..ordering import FittedOrdering, OrderingSource
from ..runtime.blas import with_blas_threads
from ..runtime.threads import run
from .basis import fit_basis, geometry_of, in_order
from .blocks import fill_block
from .clustering import split_into_blocks
from .prepared import SAMPLE_ROWS, shapes_in

_PIECE_VALUES = 2**17

# Returns a copy of the rows at these positions.
ReadRows = Callable[[np.ndarray], np.ndarray]


class Builder(NamedTuple):
    """What stays the same while segments are built. Once `stop` is raised, the results are None."""

    read: ReadRows
    metric: Metric
    tuning: Tuning
    threads: int
    stop: np.ndarray

    @np.errstate(all="ignore")
    def basis(self, count: int, rotation: str | None, source: OrderingSource) -> tuple[Basis, FittedOrdering] | None:
        """Fit a basis and an ordering to the first `count` rows. Return None if a sample holds no usable row."""
        sample = self.read(np.random.default_rng(0).choice(count, min(count, SAMPLE_ROWS), replace=False))
        sample = sample[np.isfinite(sample).all(axis=1)]
        if len(sample) == 0:
            return None
        rotation = rotation if is_euclidean(self.metric.kind) else None
        basis = with_blas_threads(self.threads, fit_basis, sample, count, self.metric, rotation)
        offsets, squares = offsets_from(basis, sample, np.zeros(len(basis.origin), np.float32))
        columns = len(basis.places)
        points = rotated_precisely(basis, offsets, columns)[squares < LONGEST**2, :columns]
        if len(points) == 0:
            return None
        ordering = FittedOrdering(source, np.ascontiguousarray(points), self.threads)
        return in_order(basis, ordering.usual_order), ordering

    def segment(self, basis: Basis, d: int, first: int, count: int) -> tuple[Segment, np.ndarray] | None:
        """Return the segment of `count` rows from `first` on, and the positions in it of those that it cannot hold."""
        points, usable = self._clustering_points(basis, d, first, count)
        if self.stop[0]:
            return None
        sizes = self.tuning.narrow_block, self._block_rows(basis.width, count)
        blocks = split_into_blocks(points, np.flatnonzero(usable), *sizes, self.threads, self.stop)
        del points
        blocks = [ids for ids in blocks if len(ids)]
        block_rows, geometry = np.array([len(ids) for ids in blocks], np.int64), geometry_of(basis, d, self.metric)
        segment = empty_segment(block_rows, shapes_in(basis, d, block_rows))

        def fill(number: int) -> None:
            fill_block(segment, number, self.read(first + blocks[number]), blocks[number], basis, geometry)

        run(fill, range(len(blocks)), self.threads, self.stop)
        return None if self.stop[0] else (segment, np.flatnonzero(~usable))

    def _block_rows(self, width: int, rows: int) -> int:
        if width <= 8:
            return self.tuning.narrow_block
        return int(min(max(self.tuning.block, self.tuning.block_growth * rows**0.5), LARGEST_BLOCK))

    def _clustering_points(self, basis: Basis, d: int, first: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' routing columns, and which rows the basis can hold."""
        columns = basis.routing_columns if basis.is_rotated else np.argsort(basis.places)[basis.routing_columns]
        points, usable = np.zeros((count, padded(len(columns))), np.float32), np.empty(count, np.bool_)
        piece, zero = 1 + _PIECE_VALUES // d, np.zeros(len(basis.origin), np.float32)

        @np.errstate(all="ignore")
        def fill(start: int) -> None:
            some = slice(start, min(start + piece, count))
            offsets, squares = offsets_from(basis, self.read(first + np.arange(some.start, some.stop)), zero)
            usable[some] = squares < LONGEST**2
            if basis.is_rotated:
                offsets = rotated_roughly(basis, offsets, columns.max() + 1)[0]
            points[some, : len(columns)] = offsets.take(columns, axis=1)
            if basis.unit_queries:  # rows of like length belong together: a block is judged by its longest
                points[some, -1] = 2 * np.sqrt(squares)

        run(fill, range(0, count, piece), self.threads, self.stop)
        return points, usable

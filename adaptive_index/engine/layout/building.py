"""Builds a segment from rows that it reads a piece at a time, so that their owner may change them in between."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..kernels.simd import LANES, padded
from ..metric import Metric
from ..runtime.blas import with_blas_threads
from ..runtime.threads import run
from ..tuning import Tuning
from .allowances import allowances
from .basis import LONGEST, Basis, fit_basis
from .clustering import split_into_blocks
from .format import Segment, empty_segment
from .prepared import SAMPLE_ROWS
from .projecting import offsets_from, rotated_precisely
from .quantising import quantise_block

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

    def basis(self, count: int, rotation: str | None) -> Basis | None:
        """Fit a basis to the first `count` rows. Return None if a sample holds no finite row."""
        sample = self.read(np.random.default_rng(0).choice(count, min(count, SAMPLE_ROWS), replace=False))
        sample = sample[np.isfinite(sample).all(axis=1)]
        if len(sample) == 0:
            return None
        rotation = rotation if self.metric.is_euclidean else None
        return with_blas_threads(self.threads, fit_basis, sample, count, self.metric, rotation)

    def segment(self, basis: Basis, d: int, first: int, count: int) -> tuple[Segment, np.ndarray] | None:
        """Return the segment of `count` rows from `first` on, and the positions in it of those that it cannot hold."""
        points, usable = self._clustering_points(basis, d, first, count)
        if self.stop[0]:
            return None
        sizes = self.tuning.narrow_block, self.tuning.block_rows(basis.width, count)
        blocks = split_into_blocks(points, np.flatnonzero(usable), *sizes, self.threads, self.stop)
        del points
        blocks = [ids for ids in blocks if len(ids)]
        segment = empty_segment([len(ids) for ids in blocks], d, basis.width, len(basis.lead), basis.unit_queries)

        allow = allowances(len(basis.origin), basis.is_rotated)

        def fill(number: int) -> None:
            ids = blocks[number]
            quantise_block(segment, number, self.read(first + ids), ids, basis, self.metric, allow)

        run(fill, range(len(blocks)), self.threads, self.stop)
        return None if self.stop[0] else (segment, np.flatnonzero(~usable))

    def _clustering_points(self, basis: Basis, d: int, first: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' lead columns, and which rows the basis can hold."""
        lead = len(basis.lead)
        points, usable = np.zeros((count, padded(lead)), np.float32), np.empty(count, np.bool_)
        piece, zero = 1 + _PIECE_VALUES // d, np.zeros(len(basis.origin), np.float32)

        @np.errstate(all="ignore")
        def fill(start: int) -> None:
            some = slice(start, min(start + piece, count))
            offsets, squares = offsets_from(basis, self.read(first + np.arange(some.start, some.stop)), zero)
            usable[some] = squares < LONGEST**2
            points[some, :lead] = rotated_precisely(basis.axes[: padded(lead) // LANES], offsets).take(
                basis.lead, axis=1
            )
            if basis.unit_queries:  # rows of like length belong together: a block is judged by its longest
                points[some, -1] = 2 * np.sqrt(squares)

        run(fill, range(0, count, piece), self.threads, self.stop)
        return points, usable

"""Prepares rows for the pruned scan: chooses a basis, groups columns into bands and rows into blocks."""

from dataclasses import dataclass, replace

import numpy as np

from .basis import LONGEST, Basis, fit_basis
from .clustering import order_into_tiles, split_into_blocks
from .coding import Coder, squares
from .layout import Layout
from .ordering import FittedOrdering, OrderingSource
from .scoring import padded
from .simd import LANES
from .threads import blas_threads, new_stop_flag, run

WIDEST = 2**14  # beyond this many columns a block's sums could overflow
_SAMPLE_ROWS = 4096
_PROFILE_QUERIES = 256
_CLUSTERING_COLUMNS = 32
_ROUTING_COLUMNS = 16


def block_rows(width: int) -> int:
    """Few columns call for small blocks, which boxes rule out. Otherwise a block is as large as stays in cache."""
    return 512 if width <= 8 else 4096 if LANES < width <= 160 else 2048


@dataclass(frozen=True)
class Prepared:
    """A whole, unchanging state of preparation for the first `covered` rows."""

    covered: int
    basis: Basis
    layout: Layout
    ordering: FittedOrdering
    strays: np.ndarray  # rows that are not finite, or too far out for the basis; they are scanned plainly
    removed: int = 0  # rows whose codes are still in the layout

    def without(self, kept: np.ndarray) -> "Prepared":
        new_ids = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)  # the last entry maps -1 to itself
        covered = int(np.count_nonzero(kept[: self.covered]))
        return replace(
            self,
            covered=covered,
            removed=self.removed + self.covered - covered,
            layout=self.layout._replace(ids=new_ids[self.layout.ids]),
            strays=new_ids[self.strays[kept[self.strays]]],
        )


def prepare(
    rows: np.ndarray, inner_product: bool, rotation: str | None, source: OrderingSource, threads: int
) -> Prepared | None:
    """Return None if a sample holds no row that the pruned scan could take."""
    stop = new_stop_flag()
    sample = rows[np.random.default_rng(0).choice(len(rows), min(len(rows), _SAMPLE_ROWS), replace=False)]
    sample = sample[np.isfinite(sample).all(axis=1)]
    if len(sample) == 0:
        return None
    with blas_threads(threads):
        with np.errstate(all="ignore"):
            basis = fit_basis(sample, len(rows), rotation, inner_product)
            sample = basis.offsets(sample, basis.origin)
            sample = basis.turn(np.arange(basis.width))(sample[squares(sample) < LONGEST**2])[:, : basis.width].copy()
        if len(sample) == 0:
            return None
        ordering = FittedOrdering(source, sample)
        columns = _group_into_bands(ordering.scores(sample[:_PROFILE_QUERIES]))
    lead = np.argsort(-sample.var(axis=0, dtype=np.float64)[columns], kind="stable")
    with blas_threads(1):
        points, usable = _clustering_points(rows, basis, columns[lead[:_CLUSTERING_COLUMNS]], threads, stop)
        blocks = split_into_blocks(points, np.flatnonzero(usable), block_rows(basis.width), threads, stop)
        del points
        coder = Coder(rows, basis, columns, lead[:_ROUTING_COLUMNS].copy(), blocks)
        run(coder.code_block, range(len(blocks)), threads, stop)
    return Prepared(len(rows), basis, coder.finish(), ordering, np.flatnonzero(~usable))


def _group_into_bands(scores: np.ndarray) -> np.ndarray:
    """Order the columns so that each run of 16 is ranked alike by the ordering, query after query.

    A band is read as one, so this is what lets an order of bands stand for an order of columns.
    """
    ranks = np.zeros((scores.shape[1], padded(len(scores))), np.float32)
    ranks[:, : len(scores)] = np.argsort(-scores, axis=1, kind="stable").argsort(axis=1).T
    columns = np.argsort(ranks.sum(axis=1), kind="stable")
    whole = columns[: len(columns) // LANES * LANES]  # the least wanted columns fill the last, short band
    if len(whole):
        whole[:] = whole[order_into_tiles(ranks[whole])]
    return columns


def _clustering_points(
    rows: np.ndarray, basis: Basis, columns: np.ndarray, threads: int, stop: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' main coordinates, and which rows the basis can hold."""
    turn = basis.turn(columns)
    points = np.empty((len(rows), padded(len(columns))), np.float32)
    usable = np.empty(len(rows), np.bool_)
    chunk = 1 + 2**17 // rows.shape[1]

    @np.errstate(all="ignore")
    def fill(start: int) -> None:
        some = slice(start, start + chunk)
        offsets = basis.offsets(rows[some], basis.origin)
        lengths = np.sqrt(squares(offsets))
        usable[some], points[some] = lengths < LONGEST, turn(offsets)
        if basis.unit_queries:  # rows of like length belong together: a block is judged by its longest
            points[some, -1] = 2 * lengths

    run(fill, range(0, len(rows), chunk), threads, stop)
    return points, usable

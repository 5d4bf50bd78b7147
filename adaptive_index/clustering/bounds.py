"""Keeps the rows' codes and their bounds from one iteration of k-means to the next."""

import numpy as np

from adaptive_index.clustering.kernels.bounding import (
    BLOCK,
    COUNTERS,
    PANEL,
    ROW_NUMBERS,
    VERIFIED,
    Centroids,
    CodedRows,
    assign_blocks,
    code_panels,
    new_bounding_scratch,
)
from adaptive_index.engine import Kind, Metric
from adaptive_index.engine.kernels.arguments import aligned_empty, aligned_zeros
from adaptive_index.engine.kernels.building.clustering import split
from adaptive_index.engine.kernels.building.projecting import Basis, offsets_from, rotated_precisely, rotated_roughly
from adaptive_index.engine.kernels.distance import LONGEST
from adaptive_index.engine.kernels.language import LANES, padded
from adaptive_index.engine.kernels.metrics import is_euclidean, is_similarity
from adaptive_index.engine.kernels.rows import Span, as_rows, positions_in, take_rows
from adaptive_index.engine.kernels.scoring import scoring_of
from adaptive_index.engine.kernels.segments import WIDEST, WORD
from adaptive_index.engine.kernels.stages.panels import new_panel
from adaptive_index.engine.kernels.tuning import Tuning, cost_of
from adaptive_index.engine.layout.basis import ROUTING_COLUMNS, fit_basis, geometry_of
from adaptive_index.engine.layout.blocks import trimmed_mean
from adaptive_index.engine.runtime.blas import with_blas_threads
from adaptive_index.engine.runtime.threads import new_stop_flag, run

_L2 = Metric(Kind.L2)
_BASIS_SAMPLE = 2048
_VALUES_AT_ONCE = 2**17  # which stay in cache
_BYTES_OF_A_MEMBER = 64  # beside its codes and margins


def bounds_pay(kind: int, members: int, k: int, d: int, iterations: int, tuning: Tuning) -> bool:
    """Whether bounds beat a search in each iteration, in less memory than the members take as float32."""
    fits = _BYTES_OF_A_MEMBER + padded(d) + 4 * k / PANEL + (56 * d + 1024) * k / members < 4 * d
    is_large = members >= 8 * PANEL and max(k, d) >= tuning.fewest_bounded_centroids and iterations > 2
    return is_euclidean(kind) and d <= WIDEST and fits and is_large


class Bounds:
    """It is made after a first assignment, since the members of one cluster belong in one panel."""

    @np.errstate(all="ignore")
    def __init__(
        self,
        rows: np.ndarray,
        sample: Span,
        kind: int,
        centroids: np.ndarray,
        labels: np.ndarray,
        threads: int,
        tuning: Tuning,
    ) -> None:
        self._rows, self._sample, self._kind, self._threads, self._tuning = rows, sample, kind, threads, tuning
        self._scoring, self._positions = scoring_of(Metric(Kind(kind)), rows.shape[1]), positions_in(sample)
        self._last_centroids: np.ndarray | None = None
        k, count = len(centroids), len(labels)
        basis = self._basis = self._fitted_basis(count, k)
        order = np.arange(k)
        split(np.ascontiguousarray(self._in_basis(centroids)[1][:, :ROUTING_COLUMNS]), order, 1, 1)
        ranks = np.argsort(order).astype(np.min_scalar_type(k))  # numpy sorts short integers by radix
        panels, blocks, width = -(-count // PANEL), -(-count // BLOCK), padded(basis.width)
        self._coded = CodedRows(
            members=np.argsort(ranks[labels], kind="stable"),
            width=basis.width,
            allow=geometry_of(basis, rows.shape[1], _L2).allow,
            centres=aligned_empty((blocks, len(basis.origin)), np.float32),
            rotated_centres=aligned_empty((blocks, width), np.float32),
            codes=new_panel(count, width // WORD, np.int32),
            numbers=aligned_zeros((panels, ROW_NUMBERS, PANEL), np.float32),
            margins=aligned_zeros((panels, padded(k, PANEL)), np.float32),
        )
        run(self._code_block, range(blocks), threads, new_stop_flag())
        self._scratches = [new_bounding_scratch(k, basis.width) for _ in range(min(threads, blocks))]

    @np.errstate(all="ignore")
    def assign(self, values: np.ndarray, labels: np.ndarray) -> bool:
        """Label the members with the nearest of these centroids. Return whether the bounds were worth their time."""
        (k, d), coded, stop = values.shape, self._coded, new_stop_flag()
        centroids, counters = self._centroids(values), np.zeros(COUNTERS, np.int64)
        shared = as_rows(self._rows), self._scoring, self._sample, coded, centroids, labels
        pairs, multiplying = len(coded.members) * k, cost_of(self._tuning.multiplying, d)
        work = lambda scratch: assign_blocks(*shared, counters, scratch, stop)  # noqa: E731
        run(work, self._scratches, len(self._scratches), stop, brief=pairs * multiplying < self._tuning.brief)
        needless = counters[VERIFIED] - self._tuning.verified_for_a_member * len(coded.members)
        return needless * cost_of(self._tuning.verifying, d) < 2 * pairs * multiplying

    def _vectors(self, members: np.ndarray) -> np.ndarray:
        """Under inner product only a row's direction counts."""
        vectors = take_rows(self._rows, self._positions[members])
        if not is_similarity(self._kind):
            return vectors
        directions = vectors.astype(np.float64)
        lengths = np.sqrt(np.einsum("ij,ij->i", directions, directions))
        directions /= np.where(lengths == 0, 1, lengths)[:, None]
        return directions

    def _fitted_basis(self, count: int, k: int) -> Basis:
        """What a head leaves out loosens both bounds, so only rows that lie near a subspace gain from rotating."""
        tuning, d = self._tuning, self._rows.shape[1]
        some = np.arange(0, count, max(count // _BASIS_SAMPLE, 8))
        if 2 * count * k * tuning.multiplying.per_column > tuning.finding_axes * d * d and count >= 16 * d:
            kept = (1 - tuning.uncoded_share,) * 2
            # More threads of the BLAS would spin afterwards, on the cores that the assignments need.
            basis = with_blas_threads(1, fit_basis, self._vectors(some), count, _L2, "auto", kept)
            if basis.width <= tuning.most_rotated_share * d:
                return basis
        return fit_basis(self._vectors(some[::16]), count, _L2, None)

    @np.errstate(all="ignore")
    def _code_block(self, block: int) -> None:
        coded, basis, start = self._coded, self._basis, block * BLOCK
        members, step = coded.members[start : start + BLOCK], padded(1 + _VALUES_AT_ONCE // self._rows.shape[1], PANEL)
        centre = trimmed_mean(basis, self._vectors(members[:: 1 + len(members) // 128]))
        coded.centres[block] = centre if np.abs(centre).max() < LONGEST else 0
        coded.rotated_centres[block] = rotated_precisely(basis, coded.centres[block : block + 1], basis.width)[0]
        spare = aligned_zeros((LANES, padded(basis.width)), np.int8)
        for first in range(0, len(members), step):
            points, squares = offsets_from(basis, self._vectors(members[first : first + step]), coded.centres[block])
            moved = np.zeros_like(squares)
            if basis.is_rotated:
                points, squares, moved = rotated_roughly(basis, points, basis.width)
            code_panels(coded, start + first, points, squares, moved, spare)

    def _in_basis(self, centroids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return them centred, rotated too, and their lengths."""
        basis = self._basis
        centred, squares = offsets_from(basis, centroids, np.zeros(len(basis.origin), np.float32))
        is_lost = ~(squares < LONGEST**2)
        centred[is_lost], squares[is_lost] = 0, np.nan
        points = rotated_precisely(basis, centred, basis.width) if basis.is_rotated else centred
        return centred, points, np.sqrt(squares)

    def _centroids(self, centroids: np.ndarray) -> Centroids:
        (k, d), last = centroids.shape, self._last_centroids
        wide, drifts = aligned_zeros((k, padded(d)), np.float64), np.full(padded(k, PANEL), np.inf, np.float32)
        wide[:, :d] = centroids
        if last is not None:
            last -= wide
            moves = np.sqrt(np.einsum("ij,ij->i", last, last))
            drifts[:k] = np.where(moves > 0, np.maximum(1.001 * self._basis.scale * moves, 1e-30), 0)
        self._last_centroids = wide
        spread = 0.0
        if is_similarity(self._kind):  # |x - c|^2 = 1 + |c|^2 - 2 x.c
            squares = np.einsum("ij,ij->i", wide, wide)
            spread = (np.ptp(squares) + 8 * self._coded.allow.scoring * (1 + squares.max())) * self._basis.scale**2
        return Centroids(wide, *self._in_basis(centroids), drifts, spread if spread < LONGEST**2 else np.inf)

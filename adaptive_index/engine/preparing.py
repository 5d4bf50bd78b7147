"""Builds the layout: chooses a basis, clusters the rows, and codes each block."""

from dataclasses import dataclass, replace

import numpy as np

from . import layout as parts
from .allowances import allowances
from .basis import LONGEST, Basis, fit_basis, median_row
from .clustering import order_into_tiles, split_into_blocks
from .layout import BLOCK, LARGEST_SUM, QUAD, TOP_CODE, Layout
from .ordering import FittedOrdering, OrderingSource
from .scoring import padded
from .simd import LANES
from .threads import blas_threads, new_stop_flag, run

WIDEST = 2**16  # beyond this many columns a block's sums could overflow
_SAMPLE_ROWS = 4096
_CLUSTERING_COLUMNS = 32
_ROUTING_COLUMNS = 16
_HEADROOM = 1.5  # the codes' range over the rows' usual range: what is left over serves the queries
_LARGEST_WEIGHT = 256
_SMALLEST_RANGE = 2.0**-40


def block_rows(width: int) -> int:
    return 512 if width <= 8 else 2048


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
    rows: np.ndarray, inner_product: bool, rotation: str | None, ordering: OrderingSource, threads: int
) -> Prepared | None:
    """Return None if there is no row that the pruned scan could hold."""
    stop = new_stop_flag()
    drawn = np.random.default_rng(0).choice(len(rows), min(len(rows), _SAMPLE_ROWS), replace=False)
    with blas_threads(threads), np.errstate(all="ignore"):
        sample = rows[drawn]
        sample = sample[np.isfinite(sample).all(axis=1)]
        if len(sample) == 0:
            return None
        basis = fit_basis(sample, len(rows), rotation, inner_product)
        matrix = basis.matrix()
        sample = basis.offsets(sample, basis.origin)
        sample = _rotate(sample[_squares(sample) < LONGEST**2], matrix)[:, : basis.width].copy()
        if len(sample) == 0:
            return None
    by_variance = np.arange(basis.width) if basis.rotated else np.argsort(-sample.var(axis=0), kind="stable")
    with blas_threads(1):
        points, usable = _clustering_points(rows, basis, matrix, by_variance[:_CLUSTERING_COLUMNS], threads, stop)
        groups = split_into_blocks(points, np.flatnonzero(usable), block_rows(basis.width), threads, stop)
        del points
        coder = _Coder(rows, basis, matrix, groups, by_variance[:_ROUTING_COLUMNS].copy())
        run(coder.code_block, range(len(groups)), threads, stop)
    with blas_threads(threads):
        return Prepared(len(rows), basis, coder.layout, FittedOrdering(ordering, sample), np.flatnonzero(~usable))


def _squares(vectors: np.ndarray) -> np.ndarray:
    return np.vecdot(vectors, vectors)


def _rotate(offsets: np.ndarray, matrix: np.ndarray | None) -> np.ndarray:
    """Return the offsets in the basis, padded with zero columns to whole vectors."""
    if matrix is not None:
        return offsets @ matrix
    missing = -offsets.shape[1] % LANES
    return np.pad(offsets, ((0, 0), (0, missing))) if missing else offsets


def _clustering_points(
    rows: np.ndarray, basis: Basis, matrix: np.ndarray | None, columns: np.ndarray, threads: int, stop: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' main coordinates, and which rows the basis can hold."""
    if basis.unit_queries:
        columns = columns[: _CLUSTERING_COLUMNS - 1]
    points = np.zeros((len(rows), padded(len(columns) + basis.unit_queries)), np.float32)
    usable = np.empty(len(rows), np.bool_)
    axes = None if matrix is None else matrix[:, columns]
    chunk = 1 + 2**17 // rows.shape[1]

    @np.errstate(all="ignore")
    def fill(start: int) -> None:
        some = slice(start, start + chunk)
        offsets = basis.offsets(rows[some], basis.origin)
        squares = _squares(offsets)
        usable[some] = squares < LONGEST**2
        points[some, : len(columns)] = offsets[:, columns] if axes is None else offsets @ axes
        if basis.unit_queries:  # rows of like length belong together: a block is judged by its longest
            points[some, -1] = 2 * np.sqrt(squares)

    run(fill, range(0, len(rows), chunk), threads, stop)
    return points, usable


def _aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Return an array that starts on a cache line."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


class _Coder:
    """Fills a layout block by block. Blocks share nothing, so threads may code them at once."""

    def __init__(
        self, rows: np.ndarray, basis: Basis, matrix: np.ndarray | None, groups: list[np.ndarray], lead: np.ndarray
    ) -> None:
        self.rows, self.basis, self.matrix, self.groups = rows, basis, matrix, groups
        self.exact_matrix = None if matrix is None else matrix.astype(np.float64)
        self.quads = -(-basis.width // QUAD)
        blocks = np.zeros(len(groups), BLOCK)
        blocks["tiles"] = [padded(len(group)) // LANES for group in groups]
        blocks["first_tile"] = np.cumsum(blocks["tiles"]) - blocks["tiles"]
        slots = int(blocks["tiles"].sum()) * LANES
        self.layout = Layout(
            blocks=blocks,
            lines=_aligned_zeros((slots * self.quads,), np.int32),
            ids=np.full(slots, -1),
            lifts=_aligned_zeros((slots if basis.unit_queries else block_rows(basis.width),), np.int32),
            frames=_aligned_zeros((len(groups), 5, padded(basis.width)), np.float32),
            weights=np.zeros((len(groups), self.quads), np.int32),
            lead=lead,
            map=_aligned_zeros((len(lead), 3, padded(len(groups))), np.float32),
            measures=_aligned_zeros((3, padded(len(groups))), np.float32),
            width=basis.width,
            scale=basis.scale,
            allow=allowances(rows.shape[1], basis.width * basis.rotated),
        )

    @np.errstate(under="ignore")
    def code_block(self, number: int) -> None:
        layout, ids = self.layout, self.groups[number]
        block, frame = layout.blocks[number], layout.frames[number]
        rows = self.rows[ids]
        # Rotating short offsets from a nearby anchor keeps float32 rounding small however far out the block lies.
        anchor = median_row(rows, 9)
        offsets = self.basis.offsets(rows, anchor)
        block["reach"] = np.sqrt(_squares(offsets).max())
        points = _rotate(offsets, self.matrix)
        middle = self._choose_frame(number, points)
        self._place(number, anchor, middle)

        points -= middle
        step = 1 / frame[parts.CODES_PER_LENGTH]
        np.clip(points, -TOP_CODE * step, TOP_CODE * step, out=points)
        order = order_into_tiles(points)
        lead_mean = points[:, layout.lead].mean(axis=0)
        points *= frame[parts.CODES_PER_LENGTH]
        codes = np.rint(points)
        points -= codes
        points *= points
        # The last term covers the float32 rounding in coding a row and a query.
        error = np.sqrt((points @ frame[parts.WEIGHT]).max()) + 2.0**-12 * np.sqrt(frame[parts.WEIGHT].sum())
        block["coding_error"] = error * block["unit"]

        first, slots = block["first_tile"] * LANES, block["tiles"] * LANES
        layout.ids[first : first + len(ids)] = ids[order]
        order = np.append(order, np.full(slots - len(ids), order[-1]))  # a repeated row keeps no tile alive
        packed = codes.astype(np.int8).view(np.int32)[order, : self.quads]
        layout.lines[first * self.quads : (first + slots) * self.quads].reshape(self.quads, slots)[:] = packed.T
        block["gain"] = 1
        layout.measures[:, number] = 1, 1, 0
        if self.basis.unit_queries:
            layout.lifts[first : first + slots] = self._lift(number, rows)[order]
        self._map(number, lead_mean)

    def _choose_frame(self, number: int, points: np.ndarray) -> np.ndarray:
        """Set the block's box and steps, and return the middle of the codes' range.

        The range is that of a typical eighth of the rows, so a few outliers are clipped and cost the rest no detail.
        """
        frame = self.layout.frames[number]
        ways = min(8, len(points))
        whole = len(points) // ways * ways
        shares = points[:whole].reshape(-1, ways, points.shape[1])
        lows, highs = np.sort(shares.min(axis=0), axis=0), np.sort(shares.max(axis=0), axis=0)
        low, high = (
            np.vstack([lows[:1], points[whole:]]).min(axis=0),
            np.vstack([highs[-1:], points[whole:]]).max(axis=0),
        )
        usual_low, usual_high = lows[(ways - 1) // 2], highs[ways // 2]
        if (usual_low == usual_high).all():
            usual_low, usual_high = low, high
        middle = (usual_low + usual_high) / 2
        ranges = (_HEADROOM / 2 * (usual_high - usual_low).astype(np.float64)).reshape(-1, 2).max(axis=1)
        top_weight = min(_LARGEST_WEIGHT, LARGEST_SUM // (2 * (2 * TOP_CODE) ** 2 * len(ranges)))
        unit = max(ranges.max(), _SMALLEST_RANGE) / (TOP_CODE * np.sqrt(top_weight))
        weights = np.clip(np.ceil((ranges / (TOP_CODE * unit)) ** 2), 1, top_weight)
        frame[parts.LOW], frame[parts.HIGH] = low - middle, high - middle
        frame[parts.WEIGHT] = np.repeat(weights, 2)
        frame[parts.CODES_PER_LENGTH] = np.repeat(1 / (unit * np.sqrt(weights)), 2)
        self.layout.weights[number] = weights.astype(np.int16).view(np.int32)[: self.quads]
        self.layout.blocks[number]["unit"] = unit
        return middle

    def _place(self, number: int, anchor: np.ndarray, middle: np.ndarray) -> None:
        position = (anchor.astype(np.float64) - self.basis.origin) * self.basis.scale
        centre = _rotate(position[None], self.exact_matrix)[0] + middle
        self.layout.frames[number, parts.CENTRE] = centre
        self.layout.blocks[number]["remoteness"] = np.sqrt(max(_squares(position), _squares(centre)))

    def _lift(self, number: int, rows: np.ndarray) -> np.ndarray:
        """Give all rows one length by an extra coordinate, which turns the largest product into the least distance."""
        block = self.layout.blocks[number]
        squares = _squares(np.multiply(rows, self.basis.scale, dtype=np.float64))
        gain = float(np.nextafter(np.float32(max(np.sqrt(squares.max()), _SMALLEST_RANGE)), np.float32(np.inf)))
        block["gain"] = gain
        self.layout.measures[:, number] = gain, 0.5 / gain, -gain
        return np.minimum((gain**2 - squares) / block["unit"] ** 2, LARGEST_SUM - 2)

    def _map(self, number: int, lead_mean: np.ndarray) -> None:
        layout, allow = self.layout, self.layout.allow
        block, frame = layout.blocks[number], layout.frames[number][:, layout.lead].astype(np.float64)
        margin = allow.row_rounding * block["reach"] + allow.position_rounding * (block["reach"] + block["remoteness"])
        layout.map[:, parts.MAP_MEAN, number] = frame[parts.CENTRE] + lead_mean
        layout.map[:, parts.MAP_LOW, number] = frame[parts.CENTRE] + frame[parts.LOW] - margin
        layout.map[:, parts.MAP_HIGH, number] = frame[parts.CENTRE] + frame[parts.HIGH] + margin

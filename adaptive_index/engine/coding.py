"""Turns each block of rows into codes, and measures what the bounds must allow for."""

import numpy as np

from . import layout as parts
from .allowances import allowances
from .basis import Basis, median_row
from .clustering import order_into_tiles
from .layout import BAND, BLOCK, LARGEST_SUM, QUERY_CODES, ROW_BIAS, ROW_CODES, Layout
from .scoring import padded
from .simd import LANES

_LARGEST_WEIGHT = 1024
_LARGEST_BAND_SUM = LANES * (ROW_CODES + QUERY_CODES) ** 2 // 2
_SMALLEST_RANGE = 2.0**-40


def squares(vectors: np.ndarray) -> np.ndarray:
    return np.vecdot(vectors, vectors)


def _aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Return an array that starts on a cache line."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


class Coder:
    """Fills a layout block by block. Blocks share nothing, so threads may code them at once."""

    def __init__(
        self, rows: np.ndarray, basis: Basis, columns: np.ndarray, lead: np.ndarray, members: list[np.ndarray]
    ) -> None:
        self._rows, self._basis, self._members = rows, basis, members
        self._turn, self._turn_exactly = basis.turn(columns), basis.turn(columns, np.float64)
        self._bands = padded(basis.width) // LANES
        blocks = np.zeros(len(members), BLOCK)
        blocks["rows"] = [len(ids) for ids in members]
        blocks["tiles"] = -(-blocks["rows"] // LANES)
        blocks["first_tile"] = np.cumsum(blocks["tiles"]) - blocks["tiles"]
        blocks["first_lift"] = blocks["first_tile"] * LANES * basis.unit_queries
        blocks["gain"] = 1
        slots = blocks["tiles"] * LANES
        self.layout = Layout(
            blocks=blocks,
            bands=np.zeros((len(blocks), self._bands), BAND),
            frames=_aligned_zeros((len(blocks), 3, padded(basis.width)), np.float32),
            codes=_aligned_zeros((slots.sum() * self._bands * 4,), np.int32),
            half_squares=_aligned_zeros((slots.sum() * self._bands,), np.uint16),
            ids=np.full(slots.sum(), -1),
            lifts=_aligned_zeros((slots.sum() if basis.unit_queries else slots.max(),), np.int32),
            columns=columns,
            lead=lead,
            map=_aligned_zeros((len(lead), 3, padded(len(blocks))), np.float32),
            measures=_aligned_zeros((3, padded(len(blocks))), np.float32),
            scale=basis.scale,
            allow=allowances(rows.shape[1], basis.width * basis.rotated),
        )

    @np.errstate(under="ignore")
    def code_block(self, number: int) -> None:
        layout, ids = self.layout, self._members[number]
        block, bands = layout.blocks[number], layout.bands[number]
        rows = self._rows[ids]
        # Rotating short offsets from a nearby anchor keeps float32 rounding small however far out the block lies.
        anchor = median_row(rows, 9)
        offsets = self._basis.offsets(rows, anchor)
        block["reach"] = np.sqrt(squares(offsets).max())
        block["identical"] = block["reach"] == 0 and (rows == anchor).all()
        points = self._turn(offsets)
        middle = self._choose_frame(number, points)
        self._place(number, anchor, middle)

        points -= middle
        edge = ROW_CODES * np.repeat(bands["step"], LANES)
        np.maximum(np.minimum(points, edge, out=points), -edge, out=points)
        order = order_into_tiles(points)
        self._map(number, points[::4, layout.lead].mean(axis=0))
        points *= np.repeat(bands["codes_per_length"], LANES)
        codes = np.rint(points)
        points -= codes
        points *= points
        weights = np.repeat(bands["weight"], LANES).astype(np.float32)
        # The last term covers the float32 rounding in coding a row and a query.
        block["coding_error"] = block["unit"] * (np.sqrt((points @ weights).max()) + 2.0**-12 * np.sqrt(weights.sum()))

        first, slots = block["first_tile"] * LANES, block["tiles"] * LANES
        layout.ids[first : first + len(ids)] = ids[order]
        order = np.append(order, np.full(slots - len(ids), order[-1]))  # a repeated row keeps no tile alive
        self._store(slice(first * self._bands, (first + slots) * self._bands), codes, order)
        layout.measures[:, number] = 1, 1, 0
        if self._basis.unit_queries:
            layout.lifts[first : first + slots] = self._lift(number, rows)[order]

    def finish(self) -> Layout:
        self.layout.measures[parts.BASE] -= self.layout.measures[parts.BASE].min()
        return self.layout

    def _choose_frame(self, number: int, points: np.ndarray) -> np.ndarray:
        """Set the block's box and steps, and return the middle of the codes' range.

        The range is that of a typical eighth of the rows, so a few outliers are clipped and cost the rest no detail.
        """
        ways = min(8, len(points))
        whole = len(points) // ways * ways
        shares = points[:whole].reshape(-1, ways, points.shape[1])
        lows, highs = np.sort(shares.min(axis=0), axis=0), np.sort(shares.max(axis=0), axis=0)
        low, high = np.vstack([lows[0], points[whole:]]).min(axis=0), np.vstack([highs[-1], points[whole:]]).max(axis=0)
        usual_low, usual_high = lows[(ways - 1) // 2], highs[ways // 2]
        if (usual_low == usual_high).all():
            usual_low, usual_high = low, high
        middle = (usual_low + usual_high) / 2
        frame, bands = self.layout.frames[number], self.layout.bands[number]
        frame[parts.LOW], frame[parts.HIGH] = low - middle, high - middle

        ranges = (usual_high - usual_low).astype(np.float64).reshape(-1, LANES).max(axis=1) / 2
        ranges = np.maximum(ranges, _SMALLEST_RANGE)
        relative = (ranges / ranges.max()) ** 2
        spare_weight = LARGEST_SUM // _LARGEST_BAND_SUM - len(ranges)  # rounding up adds at most 1 to each
        top_weight = min(_LARGEST_WEIGHT, spare_weight / relative.sum())
        unit = ranges.max() / (ROW_CODES * np.sqrt(top_weight))
        bands["weight"] = np.ceil(relative * top_weight)
        steps = unit * np.sqrt(bands["weight"])
        bands["step"], bands["codes_per_length"] = steps, 1 / steps
        self.layout.blocks[number]["unit"] = unit
        return middle

    def _place(self, number: int, anchor: np.ndarray, middle: np.ndarray) -> None:
        position = (anchor.astype(np.float64) - self._basis.origin) * self._basis.scale
        centre = self._turn_exactly(position[None])[0] + middle
        self.layout.frames[number, parts.CENTRE] = centre
        self.layout.blocks[number]["remoteness"] = np.sqrt(max(squares(position), squares(centre)))

    def _map(self, number: int, lead_mean: np.ndarray) -> None:
        layout, allow = self.layout, self.layout.allow
        block, frame = layout.blocks[number], layout.frames[number][:, layout.lead].astype(np.float64)
        margin = allow.row_rounding * block["reach"] + allow.position_rounding * (block["reach"] + block["remoteness"])
        layout.map[:, parts.MAP_MEAN, number] = frame[parts.CENTRE] + lead_mean
        layout.map[:, parts.MAP_LOW, number] = frame[parts.CENTRE] + frame[parts.LOW] - margin
        layout.map[:, parts.MAP_HIGH, number] = frame[parts.CENTRE] + frame[parts.HIGH] + margin

    def _store(self, place: slice, codes: np.ndarray, order: np.ndarray) -> None:
        words = (codes.astype(np.int8) + np.int8(ROW_BIAS)).view(np.int32)[order]
        by_band = words.reshape(-1, LANES, self._bands, 4).transpose(2, 0, 3, 1)
        self.layout.codes.reshape(-1, 4)[place].reshape(by_band.shape)[:] = by_band
        codes *= codes
        halves = codes.reshape(-1, LANES) @ np.full(LANES, 0.5, np.float32)
        self.layout.half_squares[place].reshape(self._bands, -1)[:] = halves.reshape(-1, self._bands)[order].T

    def _lift(self, number: int, rows: np.ndarray) -> np.ndarray:
        """Give all rows one length by an extra coordinate, which turns the largest product into the least distance."""
        block = self.layout.blocks[number]
        lengths = squares(np.multiply(rows, self._basis.scale, dtype=np.float64))
        gain = float(np.nextafter(np.float32(max(np.sqrt(lengths.max()), _SMALLEST_RANGE)), np.float32(np.inf)))
        block["gain"] = gain
        self.layout.measures[:, number] = gain, 0.5 / gain, -gain
        return np.minimum((gain**2 - lengths) / (2 * block["unit"] ** 2), LARGEST_SUM)

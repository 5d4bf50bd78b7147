"""Fills one block of a segment: its centre, its codes, and all that the bounds need to know of them."""

import numpy as np

from ..kernels.building.projecting import Basis, offsets_from, rotated_precisely, rotated_roughly
from ..kernels.building.quantising import LEAST, MOST, SQUARES, BlockRows, code_columns, code_rows, measure_columns
from ..kernels.distance import Geometry
from ..kernels.language import padded
from ..kernels.segments import CENTRE, CHUNK, HIGH, LARGEST_TERM, LOW, STRIP, Segment, block_terms
from .basis import median_row
from .clustering import order_into_strips

_CENTRE_SAMPLE = 256
_OUTLYING = 6  # times the median: a row with a larger square counts as having this one, and so costs others no detail
_LEAST_SCALE = 1 / 16
_WIDEST_WEIGHT = 32
_LEAST_QUERY_LENGTH = 2.0**-40
_LEAST_UNIT = 2.0**-120
_NEGLIGIBLE_LIFT = 0.002  # of the block's mean square


@np.errstate(all="ignore")
def fill_block(
    segment: Segment, number: int, rows: np.ndarray, ids: np.ndarray, basis: Basis, geometry: Geometry
) -> None:
    """Blocks share nothing, so threads may do this at once."""
    block = segment.blocks[number]
    centre = segment.centres[number] = trimmed_mean(basis, rows[:: 1 + len(rows) // _CENTRE_SAMPLE])
    segment.rotated_centres[number] = rotated_precisely(basis, centre[None], basis.width)[0]
    offsets, squares = offsets_from(basis, rows, centre)
    block["centre_length"] = np.sqrt(np.square(centre, dtype=np.float64).sum())
    block["mean_square"] = np.partition(squares, len(squares) // 2)[len(squares) // 2]
    block["is_copies"] = squares.min() == squares.max() and (rows == rows[0]).all()
    if basis.is_rotated:
        points, squares, moved = rotated_roughly(basis, offsets, basis.width)
    else:
        points, moved = rotated_precisely(basis, offsets, basis.width), np.zeros_like(squares)
    del offsets

    order = np.arange(len(rows)) if block["is_copies"] else order_into_strips(points, basis.is_rotated)
    slots = slice(block["first_slot"], block["first_slot"] + len(rows))
    segment.ids[slots] = ids[order]
    largest_square = _OUTLYING * (block["mean_square"] or squares.mean(dtype=np.float64))
    found = np.zeros((3, points.shape[1]), np.float32)
    measure_columns(points, np.fmin(largest_square / squares, 1).astype(np.float32), found)
    spreads = np.sqrt(found[SQUARES] / len(rows))

    segment.scales[number, : basis.width] = _scales(spreads)[: basis.width]
    in_order = BlockRows(segment, number, order, points)
    scratch = np.empty(points.shape[1], np.float32), np.empty(points.shape[1], np.int8)
    block["error_per_step"] = code_rows(in_order, geometry, squares, moved, *scratch)
    errors = _fill_columns(in_order, found, spreads)
    _fill_terms(segment, number, squares[order], largest_square, errors)
    segment.query_lengths[number] = 1
    if basis.unit_queries:
        segment.lifts[slots] = _lifts(segment, number, rows, basis.scale)[order]
    reach = block["centre_length"] + np.sqrt(squares.max()) + segment.query_lengths[number]
    _enter_box(segment, number, basis, found, 1.001 * moved.max() + geometry.allow.position * reach)


def trimmed_mean(basis: Basis, sample: np.ndarray) -> np.ndarray:
    """Return a centre that outliers do not move, and that lies in the main cluster where there is one."""
    zero = np.zeros(len(basis.origin), np.float32)
    anchor = median_row(offsets_from(basis, sample[:: 1 + len(sample) // 15].copy(), zero)[0], 16)
    offsets, squares = offsets_from(basis, np.ascontiguousarray(sample), anchor)
    near = squares <= 4 * np.partition(squares, len(squares) // 2)[len(squares) // 2]
    return anchor + offsets[near].sum(axis=0) / np.float32(np.count_nonzero(near))


def _scales(spreads: np.ndarray) -> np.ndarray:
    """Narrow columns get finer 8-bit codes. A query is multiplied by the scales, so the root shares the loss fairly."""
    widest = spreads.reshape(-1, CHUNK).max(axis=1)
    return np.repeat(np.fmax(np.sqrt(widest / widest.max()), _LEAST_SCALE), CHUNK)


def _fill_columns(rows: BlockRows, found: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Write the 4-bit codes, and return a bound on each slot's weighted squared error."""
    (segment, number, order, _), columns = rows, rows.segment.columns[rows.number]
    count, spreads = len(columns), spreads[: padded(len(columns))]
    weights = np.zeros_like(spreads)
    # A narrow column's errors are small, and so can bear a higher price.
    narrowness = np.sqrt(spreads[:count].mean() / spreads[:count])
    weights[:count] = np.fmax(np.fmin(narrowness, _WIDEST_WEIGHT), 1 / _WIDEST_WEIGHT)
    values = segment.rotated_centres[number], spreads, found[LEAST], found[MOST], weights
    for name, column_values in zip(("centre", "spread", "least", "most", "weight"), values, strict=True):
        columns[name] = column_values[:count]
    errors = np.empty(len(order), np.float32)
    code_columns(rows, spreads, weights, errors, np.empty((STRIP, len(spreads)), np.uint8))
    variances = np.square(spreads[:count], dtype=np.float64) + _LEAST_UNIT
    weighting = (variances / weights[:count]).sum() / variances.sum()
    segment.blocks[number]["mean_error"] = errors.mean(dtype=np.float64) * weighting + _LEAST_UNIT
    return 1.001 * errors.astype(np.float64) + 1e-9 * (variances @ weights[:count])  # for rounding, here and in tables


def _fill_terms(segment: Segment, number: int, squares: np.ndarray, largest_square: float, errors: np.ndarray) -> None:
    block, terms, squares = segment.blocks[number], block_terms(segment, number), squares.astype(np.float64)
    block["least_square"] = squares.min()
    block["square_unit"] = max((min(squares.max(), largest_square) - squares.min()) / LARGEST_TERM, _LEAST_UNIT)
    block["error_unit"] = errors.max() / (LARGEST_TERM - 0.01)
    terms[:] = LARGEST_TERM
    terms[: len(squares), 0] = np.fmin((squares - squares.min()) / block["square_unit"], LARGEST_TERM)
    terms[: len(squares), 1] = np.fmax(LARGEST_TERM - np.ceil(errors / block["error_unit"]), 0)


def _lifts(segment: Segment, number: int, rows: np.ndarray, scale: float) -> np.ndarray:
    """Give all rows one length by an extra coordinate, which turns the largest product into the least distance."""
    squares = np.einsum("ij,ij->i", *[np.multiply(rows, scale, dtype=np.float64)] * 2)
    length = np.nextafter(np.float32(max(np.sqrt(squares.max()), _LEAST_QUERY_LENGTH)), np.float32(np.inf))
    segment.query_lengths[number] = length
    lifts = float(length) ** 2 - squares
    segment.blocks[number]["has_lifts"] = lifts.max() > _NEGLIGIBLE_LIFT * segment.blocks[number]["mean_square"]
    return lifts


def _enter_box(segment: Segment, number: int, basis: Basis, found: np.ndarray, margin: float) -> None:
    """Enter the block in the routing table. The margin is all that rounding can have moved a row or a query."""
    centre = segment.rotated_centres[number, basis.routing_columns].astype(np.float64)
    segment.routing[:, CENTRE, number] = centre
    segment.routing[:, LOW, number] = centre + found[LEAST, basis.routing_columns] - margin
    segment.routing[:, HIGH, number] = centre + found[MOST, basis.routing_columns] + margin

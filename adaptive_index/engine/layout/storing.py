"""A layout as named arrays, for a file to hold, and back.

The kernels check no index. So whatever they use as one is checked here, and the codes, which only enter arithmetic,
are not read at all: they may be mapped, and larger than memory.
"""

from collections.abc import Mapping

import numpy as np

from ..kernels.building.projecting import Basis
from ..kernels.language import LANES, padded
from ..kernels.metrics import Metric, is_similarity
from ..kernels.segments import BULK_FIELDS, LARGEST_BLOCK, SEGMENT_DTYPES, Segment, place_blocks
from .basis import ROUTING_COLUMNS
from .prepared import Layout, PlacedSegment, shapes_in

# Raise this with any change to the format or to what its numbers mean. Stored layouts are then built again.
VERSION = 2


def to_arrays(layout: Layout) -> dict[str, np.ndarray]:
    basis = layout.basis
    arrays = {
        "header": np.array([VERSION, layout.geometry.d, layout.geometry.kind, basis.width], np.int64),
        "scale": np.array([basis.scale]),
        "origin": basis.origin,
        "axes": basis.axes,
        "places": basis.places,
        "routing_columns": basis.routing_columns,
        "sizes": np.array([(placed.count, placed.removed, placed.updated) for placed in layout.segments], np.int64),
    }
    for number, placed in enumerate(layout.segments):
        fields = placed.segment.as_dict() | {"unindexed": placed.unindexed}
        arrays |= {f"{number}.{name}": array for name, array in fields.items()}
    return {name: array.reshape(-1).view(np.uint8) for name, array in arrays.items()}


def is_bulk(name: str) -> bool:
    return name.rpartition(".")[2] in BULK_FIELDS


def from_arrays(arrays: Mapping[str, np.ndarray], d: int, metric: Metric, rows: int) -> Layout | None:
    """Return None for a layout of another version or metric. Raise ValueError for one that is not whole."""

    def take(name: str, dtype: np.typing.DTypeLike, shape: tuple[int, ...] = (-1,)) -> np.ndarray:
        _require(name in arrays, f"it lacks {name}")
        return arrays[name].view(dtype).reshape(shape)

    header = take("header", np.int64).tolist()
    if header[:3] != [VERSION, d, metric.kind]:
        return None
    _require(len(header) == 4 and 0 < header[3] <= d, "its width is impossible")
    width, axes = header[3], take("axes", np.int32)
    places, routing = take("places", np.int64), take("routing_columns", np.int64)
    axes = axes.reshape((padded(width) // LANES, padded(d) // 2 * LANES) if len(axes) or width < d else (0, 0))
    is_permutation = np.array_equal(np.sort(places), np.arange(len(places)))
    has_right_count = 0 < len(places) <= width if len(axes) else len(places) == d
    _require(is_permutation and has_right_count, "its columns are impossible")
    _require(len(routing) == min(len(places), ROUTING_COLUMNS), "it has the wrong number of routing columns")
    _require(_lie_within(routing, 0, width), "its routing columns are impossible")
    scale, origin = take("scale", np.float64, (1,)).item(), take("origin", np.float64, (padded(d),))
    basis = Basis(origin, scale, axes, width, places, routing, is_similarity(metric.kind))

    segments, first = [], 0
    for number, (count, removed, updated) in enumerate(take("sizes", np.int64, (-1, 3)).tolist()):
        blocks = take(f"{number}.blocks", SEGMENT_DTYPES["blocks"])
        lie_in_order = all((blocks[name] == values).all() for name, values in place_blocks(blocks["rows"]).items())
        _require(lie_in_order and _lie_within(blocks["rows"], 1, LARGEST_BLOCK + 1), "its blocks do not fit together")
        _require(basis.unit_queries or not blocks["has_lifts"].any(), "it lacks the lifts that its blocks call for")
        shapes = shapes_in(basis, d, blocks["rows"])
        segment = Segment(**{name: take(f"{number}.{name}", SEGMENT_DTYPES[name], shapes[name]) for name in shapes})
        unindexed = take(f"{number}.unindexed", np.int64)
        fits = 0 < count <= rows - first and _lie_within(segment.ids, -1, count) and _lie_within(unindexed, 0, count)
        _require(fits, "it names rows that the index lacks")
        segments.append(PlacedSegment(segment, first, count, unindexed, removed, updated))
        first += count
    _require(bool(segments), "it has no segment")
    return Layout.of(basis, d, metric, None, tuple(segments))


def _lie_within(values: np.ndarray, start: int, stop: int) -> bool:
    return len(values) == 0 or bool(start <= values.min() and values.max() < stop)


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)

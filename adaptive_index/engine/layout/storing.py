"""A layout as named arrays, for a file to hold, and back.

The kernels check no index. So whatever they use as one is checked here, and the codes, which only enter arithmetic,
are not read at all: they may be mapped, and larger than memory.
"""

from collections.abc import Mapping

import numpy as np

from ..kernels.simd import LANES, padded
from ..metric import Kind
from .basis import LEAD_COLUMNS, Basis
from .format import LARGEST_BLOCK, SEGMENT_DTYPES, STRIP, Segment, segment_shapes
from .prepared import Layout, PlacedSegment

# Raise this with any change to the format or to what its numbers mean. Stored layouts are then built again.
VERSION = 1
# The arrays with an entry for every slot or more, apart from the ids.
BULK_FIELDS = ("columns", "squares", "lifts", "row_codes")


def to_arrays(layout: Layout, d: int, kind: Kind) -> dict[str, np.ndarray]:
    basis = layout.basis
    arrays = {
        "header": np.array([VERSION, d, kind, basis.width], np.int64),
        "scale": np.array([basis.scale]),
        "origin": basis.origin,
        "axes": basis.axes,
        "lead": basis.lead,
        "sizes": np.array([(placed.count, placed.removed) for placed in layout.segments], np.int64),
    }
    for number, placed in enumerate(layout.segments):
        fields = placed.segment._asdict() | {"unindexed": placed.unindexed}
        arrays |= {f"{number}.{name}": array for name, array in fields.items()}
    return {name: array.reshape(-1).view(np.uint8) for name, array in arrays.items()}


def is_bulk(name: str) -> bool:
    return name.rpartition(".")[2] in BULK_FIELDS


def from_arrays(
    arrays: Mapping[str, np.ndarray], d: int, kind: Kind, rows: int
) -> tuple[Basis, tuple[PlacedSegment, ...]] | None:
    """Return None for a layout of another version or metric. Raise ValueError for one that is not whole."""

    def take(name: str, dtype: np.typing.DTypeLike, shape: tuple[int, ...] = (-1,)) -> np.ndarray:
        _require(name in arrays, f"it lacks {name}")
        return arrays[name].view(dtype).reshape(shape)

    header = take("header", np.int64).tolist()
    if header[:3] != [VERSION, d, kind]:
        return None
    _require(len(header) == 4 and 0 < header[3] <= d, "its width is impossible")
    width, axes, lead = header[3], take("axes", np.int32), take("lead", np.int64)
    axes = axes.reshape((padded(width) // LANES, padded(d) // 2 * LANES) if len(axes) or width < d else (0, 0))
    _require(len(lead) == min(width, LEAD_COLUMNS) and _lie_within(lead, 0, width), "its lead columns are impossible")
    scale, origin = take("scale", np.float64, (1,)).item(), take("origin", np.float64, (padded(d),))
    basis = Basis(origin, scale, axes, width, lead, kind == Kind.INNER_PRODUCT)

    segments, first = [], 0
    for number, (count, removed) in enumerate(take("sizes", np.int64, (-1, 2)).tolist()):
        blocks = take(f"{number}.blocks", SEGMENT_DTYPES["blocks"])
        strips = blocks["strips"]
        fits = _lie_within(blocks["rows"], 1, LARGEST_BLOCK + 1) and (strips == -(-blocks["rows"] // STRIP)).all()
        _require(fits and (blocks["first_strip"] == np.cumsum(strips) - strips).all(), "its blocks do not fit together")
        _require(basis.unit_queries or not blocks["has_lifts"].any(), "it lacks the lifts that its blocks call for")
        shapes = segment_shapes(len(blocks), int(strips.sum()), d, width, len(lead), basis.unit_queries)
        segment = Segment(**{name: take(f"{number}.{name}", SEGMENT_DTYPES[name], shapes[name]) for name in shapes})
        unindexed = take(f"{number}.unindexed", np.int64)
        fits = 0 < count <= rows - first and _lie_within(segment.ids, -1, count) and _lie_within(unindexed, 0, count)
        _require(fits, "it names rows that the index lacks")
        segments.append(PlacedSegment(segment, first, count, unindexed, removed))
        first += count
    _require(bool(segments), "it has no segment")
    return basis, tuple(segments)


def _lie_within(values: np.ndarray, start: int, stop: int) -> bool:
    return len(values) == 0 or bool(start <= values.min() and values.max() < stop)


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)

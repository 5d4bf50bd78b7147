"""The working memory of a search. It is kept for the next, since making it takes longer than a small search does.

Whoever borrows some has it alone until it is given back. What an exception keeps from being given back is just freed.
"""

from typing import NamedTuple

import numpy as np

from .kernels.arguments import aligned_zeros
from .kernels.language import padded
from .kernels.scans.by_columns import new_columns_scratch
from .kernels.scans.by_heads import new_heads_scratch
from .kernels.scans.by_tiles import new_tile_scratch
from .kernels.scans.searching import STEP, Chunk, Scratch
from .kernels.scans.team import new_team
from .kernels.scans.visiting import LayoutSizes, new_pruned_queries, new_visit_scratch
from .kernels.stages.collecting import MOST_CANDIDATES, Wanted, new_findings
from .kernels.stages.conditions import new_grouping
from .kernels.stages.rounding import new_rounded_queries
from .kernels.stages.sums import new_narrowed_queries
from .runtime.memory import MEGABYTE

_MOST_KEPT = 96 * MEGABYTE  # of one shape, and of all other shapes together when a new one is made
_MOST_SHAPES = 64


class Shape(NamedTuple):
    queries: int
    d: int
    wanted: Wanted
    hits: int
    threads: int
    is_grouped: bool
    multiplies: bool
    sizes: LayoutSizes | None
    by_heads: bool


class Workspace(NamedTuple):
    chunk: Chunk
    scratches: list[Scratch]  # one for each thread
    nbytes: int


_spare: dict[Shape, list[Workspace]] = {}


def borrow(shape: Shape) -> Workspace:
    try:
        return _spare[shape].pop()
    except (KeyError, IndexError):
        pass
    if len(_spare) >= _MOST_SHAPES or sum(each.nbytes for some in [*_spare.values()] for each in some[:]) > _MOST_KEPT:
        _spare.clear()
    chunk, scratches = _new_chunk(shape), [_new_scratch(shape) for _ in range(shape.threads)]
    return Workspace(chunk, scratches, chunk.nbytes + scratches[0].nbytes)


def give_back(shape: Shape, workspace: Workspace) -> None:
    kept = _spare.setdefault(shape, [])
    if (len(kept) + 1) * workspace.nbytes <= _MOST_KEPT:
        kept.append(workspace)


def _new_chunk(shape: Shape) -> Chunk:
    queries, d = shape.queries, shape.d
    return Chunk(
        found=new_findings(queries, shape.wanted, shape.hits),
        queries=aligned_zeros((queries, padded(d)), np.float64),
        narrowed=new_narrowed_queries(queries, d),
        members=np.empty(queries, np.int64),
        team=new_team(),
        steps=np.zeros(1, STEP),
        rounded=new_rounded_queries(queries, d) if shape.multiplies else None,
        pruned=shape.sizes and new_pruned_queries(queries, d, shape.sizes, shape.threads),
    )


def _new_scratch(shape: Shape) -> Scratch:
    sizes = shape.sizes
    return Scratch(
        grouping=new_grouping(max(shape.wanted.capacity, MOST_CANDIDATES)) if shape.is_grouped else None,
        tiles=new_tile_scratch(shape.queries, shape.d, shape.multiplies),
        cursors=np.empty(shape.queries, np.int64),
        visiting=sizes and new_visit_scratch(shape.d, sizes),
        columns=new_columns_scratch(sizes) if sizes and not shape.by_heads else None,
        heads=new_heads_scratch(shape.queries, sizes) if sizes and shape.by_heads else None,
    )

"""The paper's loop as published: row by row, abandoning a row once it cannot be among the k best."""

from typing import Annotated

import numpy as np

from adaptive_index.engine.kernels.arguments import FloatMatrix, LongMatrix, Longs
from adaptive_index.engine.kernels.language import kernel, subroutine


@kernel
def fill_heaps(
    rows: FloatMatrix,
    ordered_queries: FloatMatrix,
    orders: Annotated[np.ndarray, np.uint32, 2],
    abandon: bool,
    distances: FloatMatrix,
    ids: LongMatrix,
    counts: Longs,
) -> None:
    for query in range(len(orders)):
        values, columns, count = ordered_queries[query], orders[query], 0
        worst = distances[query, 0]
        for row in range(len(rows)):
            partial = np.float32(0)
            for step in range(len(columns)):
                gap = rows[row, columns[step]] - values[step]
                partial += gap * gap
                count += 1
                if abandon and partial > worst:
                    break
            if partial < worst:
                _replace_worst(distances[query], ids[query], partial, row)
                worst = distances[query, 0]
        counts[query] = count


@subroutine
def _replace_worst(distances: np.ndarray, ids: np.ndarray, distance: np.float32, row: int) -> None:
    """Sift a row down from the root of a heap that keeps the largest (distance, id) on top."""
    parent, child = 0, 1
    while child < len(ids):
        if child + 1 < len(ids) and (distances[child + 1], ids[child + 1]) > (distances[child], ids[child]):
            child += 1
        if distances[child] <= distance:
            break
        distances[parent], ids[parent] = distances[child], ids[child]
        parent, child = child, 2 * child + 1
    distances[parent], ids[parent] = distance, row

"""Tries the kernels on this machine."""

import faiss
import numpy as np

from adaptive_index.engine.runtime.library import INSTRUCTION_SET
from adaptive_index.flat import AdaptiveFlatIndex


def try_kernels() -> str:
    """Search alone and in a batch, before and after preparing. Return the name of the kernels' instruction set.

    Raises:
        OSError: An answer is wrong.
    """
    # Small whole numbers, so that numpy's sums are exact too.
    rng = np.random.default_rng(0)
    rows = rng.integers(-3, 4, (20_000, 8)) @ rng.integers(-3, 4, (8, 48))
    queries = rows[:32] + 1
    squares = (rows**2).sum(axis=1) - 2 * queries @ rows.T + (queries**2).sum(axis=1, keepdims=True)
    ids = np.argsort(squares, axis=1, kind="stable")[:, :5]
    expected = np.stack([np.take_along_axis(squares, ids, axis=1), ids])
    index = AdaptiveFlatIndex(rows.shape[1], faiss.METRIC_L2, auto_prepare=False)
    index.add(rows)
    for state in ("plain", "prepared"):
        for count in (1, len(queries)):
            if not np.array_equal(index.search(queries[:count], 5), expected[:, :count]):
                raise OSError(f"the {INSTRUCTION_SET.name} kernels gave a wrong answer on a {state} index")
        index.prepare()
    return INSTRUCTION_SET.name

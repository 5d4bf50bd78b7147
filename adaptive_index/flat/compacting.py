"""The kernel that closes the gaps which removed rows leave."""

from adaptive_index.engine.kernels.arguments import CACHE_LINE, Bools
from adaptive_index.engine.kernels.language import kernel, simd
from adaptive_index.engine.kernels.rows import StoredBytes


@kernel
def remove_rows(data: StoredBytes, kept: Bools, is_done: Bools) -> None:
    """Move the rows that are kept to the front, and raise the flag. Ctrl-C cannot come between the two."""
    size, count = data.shape[1], 0
    for row in range(len(data)):
        if kept[row] and count < row:
            for j in range(0, size & -CACHE_LINE, CACHE_LINE):
                simd.store(data[count], j, simd.load(data[row], j, CACHE_LINE))
            for j in range(size & -CACHE_LINE, size):
                data[count, j] = data[row, j]
        count += kept[row]
    is_done[0] = True

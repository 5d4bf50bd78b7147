"""A check to make before calling code that ends the process, or hangs, if it is refused memory."""

import mmap

MEGABYTE = 2**20


def require_room(size: int) -> None:
    """Raise MemoryError unless the process may still allocate that many bytes. None of them is touched."""
    try:
        mmap.mmap(-1, size, access=mmap.ACCESS_COPY).close()
    except OSError as error:
        raise MemoryError(f"there is no room for another {size // MEGABYTE} MB") from error

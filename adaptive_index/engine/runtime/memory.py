"""Checks to make before calling code that ends the process, or hangs, if it is refused memory."""

import mmap
import sys
from functools import cache

if sys.platform != "win32":
    import resource

MEGABYTE = 2**20


def require_room(size: int) -> None:
    """Raise MemoryError unless the process may still allocate that many bytes. None of them is touched."""
    try:
        mmap.mmap(-1, size, access=mmap.ACCESS_COPY).close()
    except OSError as error:
        raise MemoryError(f"there is no room for another {size // MEGABYTE} MB") from error


def may_be_refused_memory() -> bool:
    """Whether a modest allocation can fail at all. This is far quicker than `require_room`."""
    if sys.platform == "win32" or _is_never_overcommitted():
        return True
    limits = resource.getrlimit(resource.RLIMIT_AS)[0], resource.getrlimit(resource.RLIMIT_DATA)[0]
    return limits != (resource.RLIM_INFINITY, resource.RLIM_INFINITY)


def stack_limit() -> int:
    """Return the size that the C library gives a new thread's stack, or 0 if no limit decides that."""
    if sys.platform == "win32":
        return 0
    limit = resource.getrlimit(resource.RLIMIT_STACK)[0]
    return 0 if limit == resource.RLIM_INFINITY else limit


@cache
def _is_never_overcommitted() -> bool:
    try:
        with open("/proc/sys/vm/overcommit_memory") as setting:
            return setting.read().strip() == "2"
    except OSError:
        return False

"""What a reader needs to know of the machine to judge or repeat a measurement, and the memory that an index holds."""

import ctypes
import gc
import math
import mmap
import platform
import re
from importlib.metadata import version
from pathlib import Path

import faiss

from adaptive_index.engine.runtime.library import INSTRUCTION_SET
from adaptive_index.harness.blas import faiss_blas

_PACKAGES = ("adaptive-index", "numpy", "scikit-learn")


def description() -> dict[str, str]:
    versions = {"Python": platform.python_version(), "faiss": faiss.__version__} | {p: version(p) for p in _PACKAGES}
    return {
        "processor": _model(),
        "instruction_set": f"{platform.machine()} {INSTRUCTION_SET.name}",
        "blas": str(faiss_blas()),
        "versions": ", ".join(f"{name} {number}" for name, number in versions.items()),
    }


def _model() -> str:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"^model name\s*: (.+)", listing.read_text(), re.MULTILINE) if listing.exists() else None
    return named[1] if named else platform.processor() or platform.machine()


def resident_bytes() -> float:
    """Return the memory that this process is using, C++ libraries included.

    It is NaN without glibc, whose `malloc_trim` is what keeps freed memory out of the count.
    """
    pages = Path("/proc/self/statm")
    if platform.libc_ver()[0] != "glibc" or not pages.exists():
        return math.nan
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(pages.read_text().split()[1]) * mmap.PAGESIZE

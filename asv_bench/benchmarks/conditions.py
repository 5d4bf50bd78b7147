"""Whether faiss raced at its best. If it did not, every ratio of that run flatters us."""

import sys

from .cases import blas


def track_slow_faiss_blas():
    loaded = blas["faiss_blas"]()
    print(f"faiss's BLAS is {loaded}", file=sys.stderr)
    blas["warn_of_slow_blas"]()
    return int(loaded.is_slow)


track_slow_faiss_blas.unit = "1 if slow"

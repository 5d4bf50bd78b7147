"""Lets faiss race at its best. Its batches are a matrix product, so their speed is that of its BLAS kernel.

The OpenBLAS in faiss's wheels does not recognise recent processors, and falls back to kernels that are several times
slower. Only OPENBLAS_CORETYPE, read once as faiss loads, overrides that.

The asv suite runs this file before it imports faiss, so it imports neither faiss nor the rest of this package.
"""

import os
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__  # as faiss reads them
from threadpoolctl import threadpool_info

VARIABLE = "OPENBLAS_CORETYPE"
_AVX512_KERNELS = ("SkylakeX", "Cooperlake", "SapphireRapids")
# From the widest down: the features that a processor needs, and the kernels that use them. The first is asked for.
_KERNELS = {
    ("avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512cd"): _AVX512_KERNELS,
    ("avx2", "fma3"): ("Haswell", "Zen", *_AVX512_KERNELS),
}


@dataclass(frozen=True)
class Blas:
    library: str = "unknown"
    version: str | None = None
    kernel: str | None = None

    def __str__(self) -> str:
        return f"{self.library} {self.version or ''}".strip() + f" ({self.kernel} kernel)" * bool(self.kernel)

    @property
    def is_slow(self) -> bool:
        fast = [kernel.lower() for kernel in _fast_kernels()]
        return self.library == "openblas" and bool(fast and self.kernel) and str(self.kernel).lower() not in fast


def faiss_blas() -> Blas:
    """Describe the BLAS that faiss has loaded: the one in its wheel, or else one that is not numpy's or scipy's own."""
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas" and pool["prefix"] != "libscipy_openblas"]
    pools = [pool for pool in pools if Path(pool["filepath"]).parent.name not in ("numpy.libs", "scipy.libs")]
    pools.sort(key=lambda pool: not Path(pool["filepath"]).parent.name.startswith("faiss"))
    return Blas(pools[0]["internal_api"], pools[0]["version"], pools[0].get("architecture")) if pools else Blas()


def best_blas_environment() -> dict[str, str]:
    """Return what to add to the environment before faiss loads. A kernel that the user has chosen stands."""
    fast = _fast_kernels()
    return {VARIABLE: fast[0]} if fast and not os.environ.get(VARIABLE) else {}


def restart_with_best_blas() -> Blas:
    """Start this program again, with the same arguments, if faiss has loaded a slow kernel. Return the BLAS in use.

    Call it first thing in a script's `main`, since everything before it may run twice.
    """
    if faiss_blas().is_slow and (additions := best_blas_environment()) and os.name == "posix":
        sys.stdout.flush()
        sys.stderr.flush()
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | additions)
    warn_of_slow_blas()
    return faiss_blas()


def warn_of_slow_blas() -> None:
    if (blas := faiss_blas()).is_slow:
        warnings.warn(
            f"faiss runs on {blas}, which is slow on this processor, so gains over faiss in a batch are overstated; "
            f"set {VARIABLE}={_fast_kernels()[0]} before Python starts",
            stacklevel=1,
        )


def _fast_kernels() -> tuple[str, ...]:
    features = processor_features()
    return next((kernels for needed, kernels in _KERNELS.items() if features.issuperset(needed)), ())


def processor_features() -> set[str]:
    """Return numpy's names for what both the processor and the operating system support."""
    return {name.lower() for name, present in __cpu_features__.items() if present}

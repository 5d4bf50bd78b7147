"""The instruction set that the kernels are compiled for. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES override it."""

import ctypes
import platform

from llvmlite.binding import get_host_cpu_features
from numba import config, njit

from . import second_python

_IS_ARM = platform.machine().lower() in ("arm64", "aarch64")
_DOT_PRODUCT = "+dotprod"
# Linux's names for the entry that lists a processor's features, and for the dot product's bit in it.
_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20


def _listed_features() -> list[str]:
    """Return the features that LLVM finds, as numba passes them on."""
    try:
        features = get_host_cpu_features()
    except RuntimeError:  # it finds none on this system
        return []
    if not config.ENABLE_AVX:
        features.update({name: False for name in features if name.startswith("avx")})
    return features.flatten().split(",")


def _linux_reports_dot_product() -> bool:
    return _IS_ARM and platform.system() == "Linux" and bool(ctypes.CDLL(None).getauxval(_AT_HWCAP) & _HWCAP_ASIMDDP)


def _numba_has_dot_product() -> bool:
    """numba fixes its features when the process first decorates a function, which may have been before this import."""
    _, _, features = njit(lambda: None).targetctx.codegen().magic_tuple()
    return _DOT_PRODUCT in features.split(",")


def _features() -> list[str]:
    if config.CPU_FEATURES is not None:
        return config.CPU_FEATURES.split(",")
    features = _listed_features()
    if _DOT_PRODUCT in features or not _linux_reports_dot_product():
        return features
    # LLVM leaves ARM's dot product out of its list. If it is too late to tell this process's numba, the compiler's own
    # process can still be told.
    config.CPU_FEATURES = ",".join([*features, _DOT_PRODUCT])
    if _numba_has_dot_product() or second_python.is_available():
        return [*features, _DOT_PRODUCT]
    return features


FEATURES = _features()


def require_features_in_numba() -> None:
    """Call this before compiling in the program's process. LLVM ends it at an instruction that it was not told of."""
    if _DOT_PRODUCT in FEATURES and not _numba_has_dot_product():
        raise RuntimeError("the compiler's process failed; import adaptive_index before other users of numba")


def _instruction_set() -> str:
    if _IS_ARM:
        # LLVM lists no features for Apple's processors, all of which have the dot product.
        is_apple = platform.system() == "Darwin" and config.CPU_NAME is None
        return "sdot" if is_apple or _DOT_PRODUCT in FEATURES else "generic"
    if "+avx512bw" in FEATURES:
        return "avx512-vnni" if "+avx512vnni" in FEATURES else "avx512"
    if "+avx2" in FEATURES:
        return "avx-vnni" if "+avxvnni" in FEATURES else "avx2"
    return "generic"


INSTRUCTION_SET = _instruction_set()
# How many 32-bit values one register holds.
REGISTER_LANES = 16 if "+avx512f" in FEATURES else 8 if "+avx2" in FEATURES else 4

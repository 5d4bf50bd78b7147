"""The instruction set that the kernels are compiled for. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES override it."""

import platform

from numba import config
from numba.core.codegen import get_host_cpu_features

FEATURES = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")


def _instruction_set() -> str:
    if platform.machine().lower() in ("arm64", "aarch64"):
        # LLVM lists no features for Apple's processors, all of which have the dot product.
        is_apple = platform.system() == "Darwin" and config.CPU_NAME is None
        return "sdot" if is_apple or "+dotprod" in FEATURES else "generic"
    if "+avx512bw" in FEATURES:
        return "avx512-vnni" if "+avx512vnni" in FEATURES else "avx512"
    if "+avx2" in FEATURES:
        return "avx-vnni" if "+avxvnni" in FEATURES else "avx2"
    return "generic"


INSTRUCTION_SET = _instruction_set()
# How many 32-bit values one register holds.
REGISTER_LANES = 16 if "+avx512f" in FEATURES else 8 if "+avx2" in FEATURES else 4

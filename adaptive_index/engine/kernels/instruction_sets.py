"""The instruction sets that the kernels are built for, and what a kernel or its caller must know of each."""

import sys
from typing import NamedTuple


class InstructionSet(NamedTuple):
    name: str
    architecture: str
    lanes: int  # how many 32-bit values a register holds
    byte_speed: float  # how fast codes are multiplied, beside AVX-512 with VNNI
    # Whether products of bytes are summed in two 16-bit halves a word: one for bytes 0 and 1, one for bytes 2 and 3.
    has_short_sums: bool = False


# Of each architecture, the best comes first.
INSTRUCTION_SETS = (
    InstructionSet("avx512-vnni", "x86_64", 16, 1.0),
    InstructionSet("avx512", "x86_64", 16, 0.6, has_short_sums=True),
    InstructionSet("avx-vnni", "x86_64", 8, 0.5),
    InstructionSet("avx2", "x86_64", 8, 0.3, has_short_sums=True),
    InstructionSet("generic", "x86_64", 4, 0.06),
    InstructionSet("sdot", "aarch64", 4, 0.25),
    InstructionSet("generic", "aarch64", 4, 0.06),
)


def architecture_of(machine: str) -> str:
    """Systems have different names for one architecture. On ARM Windows, Python itself may be built for x86."""
    if sys.platform == "win32":
        machine = "arm64" if "ARM64" in sys.version else "amd64"
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine.lower(), machine.lower())


def library_name(instruction_set: InstructionSet, system: str) -> str:
    """`system` is as in `sys.platform`."""
    suffix = {"darwin": "dylib", "win32": "dll"}.get(system, "so")
    return f"{instruction_set.architecture}-{instruction_set.name}.{suffix}"

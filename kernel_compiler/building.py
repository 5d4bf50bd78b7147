"""Decides which libraries to build, and builds them side by side. Only that needs numba."""

import os
import pickle
import platform
import subprocess
import sys
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from runpy import run_path
from typing import Any, NamedTuple

ROOT = Path(__file__).parents[1]
LIBRARIES = "adaptive_index/engine/runtime/libraries"
# The files and folders that hold kernels. They may import only from each other.
KERNEL_SOURCES = (
    "adaptive_index/engine/kernels",
    "adaptive_index/clustering/kernels",
    "adaptive_index/flat/compacting.py",
    "adaptive_index/harness/paper/loop.py",
)
NATIVE, ALL = "native", "all"

# Read as a script, since importing the package needs the libraries.
_table = run_path(str(ROOT / "adaptive_index/engine/kernels/instruction_sets.py"))
ARCHITECTURE: str = _table["architecture_of"](platform.machine())
InstructionSet = Any


class Library(NamedTuple):
    instruction_set: InstructionSet
    folder: Path
    kernels_of: tuple[str, ...] = KERNEL_SOURCES
    checks_bounds: bool = False
    system: str = sys.platform

    @property
    def path(self) -> Path:
        return self.folder / _table["library_name"](self.instruction_set, self.system)

    @property
    def sources(self) -> bytes:
        """Return a line for each file that its code depends on, with a checksum. The library holds these lines."""
        files = python_files({*KERNEL_SOURCES, *self.kernels_of, __package__})
        return "".join(f"{name} {zlib.crc32((ROOT / name).read_bytes())}\n" for name in files).encode() + b"\0"

    @property
    def is_current(self) -> bool:
        return self.path.exists() and self.sources in self.path.read_bytes()


def python_files(sources: Any) -> list[str]:
    found = [file for source in sources for file in (ROOT / source, *(ROOT / source).rglob("*.py"))]
    return sorted(file.relative_to(ROOT).as_posix() for file in found if file.is_file())


def sets_named(names: Sequence[str], architecture: str = ARCHITECTURE) -> list[InstructionSet]:
    known = {each.name: each for each in _table["INSTRUCTION_SETS"] if each.architecture == architecture}
    if not known:
        raise SystemExit(f"adaptive-index has kernels for x86-64 and 64-bit ARM, but not for {architecture}")
    if ALL in names:
        return list(known.values())
    names = [sets_that_run_here()[0] if name == NATIVE else name for name in names]
    if unknown := set(names) - set(known):
        raise SystemExit(f"{min(unknown)} is no instruction set of {architecture}, which has {', '.join(known)}")
    return [each for name, each in known.items() if name in names]


def sets_that_run_here() -> list[str]:
    """The best comes first."""
    from kernel_compiler.processors import runs_here

    return [each.name for each in sets_named([ALL]) if runs_here(each)]


def build(libraries: Sequence[Library]) -> None:
    """Build those that are missing or older than their sources."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    stale = [library for library in libraries if not library.is_current]
    # One more than the cores, so that an odd number of libraries does not end with a core idle.
    with ThreadPoolExecutor(cores + 1) as pool:
        list(pool.map(_build_in_new_process, stale))


def _build_in_new_process(library: Library) -> None:
    """The kernels' modules take their constants from the instruction set as they are imported."""
    print(f"Compiling {library.path}", file=sys.stderr, flush=True)
    order = pickle.dumps(library._replace(instruction_set=tuple(library.instruction_set)))
    # A user's settings for numba must not change what is built.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment["NUMBA_BOUNDSCHECK"] = str(int(library.checks_bounds))
    environment.pop("PYTHONSAFEPATH", None)  # the compiler is found in the working folder
    command = [sys.executable, "-m", "kernel_compiler.compiling"]
    if subprocess.run(command, input=order, cwd=ROOT, env=environment).returncode:
        raise SystemExit(f"{library.path.name} could not be compiled")

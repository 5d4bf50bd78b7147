"""Keeps machine code on disk. It is only a cache: whatever goes wrong with it counts as a miss.

Each build of the kernels has a folder, named after everything that its machine code depends on, with one file for
each kernel. A file is written under another name and then renamed, and ends in a checksum.
"""

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

import llvmlite
import numba
import numpy as np
from llvmlite.binding import get_host_cpu_name, get_process_triple
from platformdirs import user_cache_path

from .processor import FEATURES

# All that goes into machine code must lie here, constants and named tuples too. An edit elsewhere keeps the cache.
KERNEL_SOURCES = ("kernels/", "runtime/compiling.py", "runtime/processor.py")
BUILDS_KEPT = 8  # the most recently used; several environments may share the cache
_CHECKSUM_BYTES = 32


def _modules(folder: Traversable, prefix: str = "") -> Iterator[tuple[str, Traversable]]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir() and entry.name != "__pycache__":
            yield from _modules(entry, f"{prefix}{entry.name}/")
        elif entry.name.endswith((".py", ".pyc")):
            yield prefix + entry.name, entry


def _source_digest() -> str:
    with suppress(Exception):
        modules = _modules(files(__name__.rsplit(".", 2)[0]))
        if sources := [file.read_bytes() for path, file in modules if path.startswith(KERNEL_SOURCES)]:
            return hashlib.sha256(b"\0".join(sources)).hexdigest()
    with suppress(Exception):  # a frozen program holds the engine inside itself
        program = os.stat(sys.executable)
        return f"{sys.executable} {program.st_size} {program.st_mtime_ns}"
    return os.urandom(16).hex()


# Read at import, since an upgrade may replace the files under a running program.
_SOURCE_DIGEST = _source_digest()


@cache
def build_name() -> str:
    config = numba.config
    facts = (
        (_SOURCE_DIGEST, sys.version, numba.__version__, llvmlite.__version__, np.__version__),
        (get_process_triple(), config.CPU_NAME or get_host_cpu_name(), FEATURES, config.BOUNDSCHECK, int(config.OPT)),
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


def folder() -> Path:
    """Return this build's folder: under NUMBA_CACHE_DIR if that is set, or else in the user's cache."""
    chosen = numba.config.CACHE_DIR
    root = Path(chosen, "adaptive-index") if chosen else user_cache_path("adaptive-index", appauthor=False)
    return root / "kernels" / build_name()


def read(name: str) -> bytes | None:
    try:
        stored = (folder() / name).read_bytes()
    except Exception:
        return None
    with suppress(OSError):
        os.utime(folder())
    code = stored[:-_CHECKSUM_BYTES]
    return code if stored[-_CHECKSUM_BYTES:] == _checksum(name, code) else None


def write(name: str, code: bytes) -> bool:
    """Return whether it worked."""
    try:
        folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder()) as aside:
            Path(aside, name).write_bytes(code + _checksum(name, code))
            os.replace(Path(aside, name), folder() / name)
    except Exception:
        return False
    with suppress(OSError):
        _delete_old_builds()
    return True


def _delete_old_builds() -> None:
    newest_first = sorted(folder().parent.iterdir(), key=lambda build: -build.stat().st_mtime)
    for build in newest_first[BUILDS_KEPT:]:
        shutil.rmtree(build, ignore_errors=True)


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(f"{build_name()} {name}".encode() + code).digest()

"""Loads the compiled kernels: the library of the best instruction set that this processor runs."""

import ctypes
import os
import platform
import sys
import zlib
from types import ModuleType
from typing import Any

from ..kernels.instruction_sets import INSTRUCTION_SETS, InstructionSet, architecture_of, library_name

OVERRIDE = "ADAPTIVE_INDEX_INSTRUCTION_SET"
SYSTEM = sys.platform
ENTRY_POINTS: dict[str, Any] = {}  # by the kernel's name

_FOLDER = os.path.join(os.path.dirname(__file__), "libraries")
_ROOT = __file__[: __file__.rindex(__name__.partition(".")[0])]
_REBUILD = "Run `make kernels` in a checkout, or else install the package again"
_read = __spec__.loader.get_data  # type: ignore[union-attr]  # also from a zip file


def add_kernels(library: ctypes.CDLL) -> None:
    kernels = ModuleType("kernels")
    table = ctypes.byref(ctypes.c_char.in_dll(library, "kernels"))
    ctypes.pythonapi.PyModule_AddFunctions(ctypes.py_object(kernels), table)
    ENTRY_POINTS.update({name: value for name, value in vars(kernels).items() if callable(value)})


def _open(path: str) -> ctypes.CDLL | None:
    if os.path.exists(path):
        return ctypes.CDLL(path)
    try:
        content = _read(path)
    except OSError:
        return None
    # The system cannot load from a zip file.
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("kernels")  # left open, or the next library would get the same name
        os.write(descriptor, content)
        return ctypes.CDLL(f"/proc/self/fd/{descriptor}")
    import tempfile

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        with open(copy := os.path.join(folder, os.path.basename(path)), "wb") as file:
            file.write(content)
        return ctypes.CDLL(copy)


def _require_same_sources(library: ctypes.CDLL) -> None:
    """The kernels check nothing, so they would misread the structs of any other source."""
    sources = ctypes.string_at(ctypes.addressof(ctypes.c_char.in_dll(library, "sources"))).decode()
    for name, checksum in map(str.split, sources.splitlines()):
        try:
            source = _read(os.path.join(_ROOT, *name.split("/")))
        except OSError:  # an installed package has no compiler, and a frozen one no source
            continue
        if zlib.crc32(source) != int(checksum):
            raise ImportError(f"{name} has changed since the kernels were compiled. {_REBUILD}.")


def _load() -> InstructionSet:
    architecture, wanted = architecture_of(platform.machine()), os.environ.get(OVERRIDE)
    choices = [each for each in INSTRUCTION_SETS if each.architecture == architecture]
    if wanted and wanted not in (names := [each.name for each in choices]):
        raise ImportError(f"{OVERRIDE} is {wanted!r}, but the sets for {architecture} are {', '.join(names)}")
    for choice in choices:
        if wanted and choice.name != wanted:
            continue
        library = _open(os.path.join(_FOLDER, library_name(choice, SYSTEM)))
        if library and library.runs_here():
            _require_same_sources(library)
            add_kernels(library)
            return choice
        if library and wanted:
            raise ImportError(f"{OVERRIDE} is {wanted!r}, but this processor lacks that instruction set")
    raise ImportError(f"adaptive-index has no kernels built for {wanted or 'this processor'}. {_REBUILD}.")


INSTRUCTION_SET = _load()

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
_ROOT = __file__[: __file__.rindex(__name__.partition(".")[0])]  # the folder or zip file that holds the package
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


def _changed_source(library: ctypes.CDLL) -> str | None:
    """The kernels check nothing, so they would misread the structs of any other source."""
    sources = ctypes.string_at(ctypes.addressof(ctypes.c_char.in_dll(library, "sources"))).decode()
    for name, checksum in map(str.split, sources.splitlines()):
        try:
            source = _read(os.path.join(_ROOT, *name.split("/")))
        except OSError:  # an installed package has no compiler, and a frozen one no source
            continue
        if zlib.crc32(source) != int(checksum):
            return name
    return None


def _needs_building(problem: str, set_name: str | None) -> ImportError:
    command = f"make kernels SETS={set_name}" if set_name else "make kernels"
    return ImportError(f"{problem}. Run `{command}` in a checkout, or else install the package again.")


def _load() -> InstructionSet:
    architecture, wanted = architecture_of(platform.machine()), os.environ.get(OVERRIDE)
    choices = [each for each in INSTRUCTION_SETS if each.architecture == architecture]
    if wanted and wanted not in (names := [each.name for each in choices]):
        raise ImportError(f"{OVERRIDE} is {wanted!r}, but the sets for {architecture} are {', '.join(names)}")
    for choice in choices:
        if wanted and choice.name != wanted:
            continue
        try:
            library = _open(os.path.join(_FOLDER, library_name(choice, SYSTEM)))
        except OSError as error:
            raise ImportError(f"the {choice.name} kernels cannot be loaded: {error}") from None
        if library and library.runs_here():
            if source := _changed_source(library):
                raise _needs_building(f"{source} has changed since the kernels were compiled", choice.name)
            add_kernels(library)
            return choice
        if library and wanted:
            raise ImportError(f"{OVERRIDE} is {wanted!r}, but this processor lacks that instruction set")
    raise _needs_building(f"no kernels are built for {wanted or 'this processor'}", wanted)


INSTRUCTION_SET = _load()

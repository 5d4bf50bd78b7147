"""Links object files into a shared library, by each system's own rules. The linker is zig's, so none is needed."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

EXPORTS = ("kernels", "sources", "runs_here")
# Windows binds each name to the library that has it. The other systems look through the whole process.
_WINDOWS_IMPORTS = {
    "python3": "PyBytes_AsString PyErr_BadInternalCall PyEval_RestoreThread PyEval_SaveThread PyFloat_AsDouble "
    "PyFloat_FromDouble PyLong_AsLongLong PyLong_FromLongLong PyObject_IsTrue PyTuple_GetItem",
    "ucrtbase": "log memcpy memmove memset pow rintf",
    "kernel32": "IsProcessorFeaturePresent Sleep SwitchToThread",
    "ntdll": "__chkstk",
}


def link(objects: Sequence[bytes], architecture: str, system: str, path: Path) -> None:
    """The file is replaced whole, so that a program which has the old one loaded goes on."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as name:
        folder, inputs = Path(name), [f"{number}.o" for number in range(len(objects))]
        for file, content in zip(inputs, objects, strict=True):
            (folder / file).write_bytes(content)
        linker = {"linux": _link_elf, "darwin": _link_mach_o, "win32": _link_dll}[system]
        linker(folder, inputs, architecture, path.name)
        os.replace(folder / path.name, path)


def _zig(folder: Path, *arguments: str) -> None:
    caches = {"ZIG_GLOBAL_CACHE_DIR": str(folder.absolute()), "ZIG_LOCAL_CACHE_DIR": str(folder.absolute())}
    subprocess.run([sys.executable, "-m", "ziglang", *arguments], cwd=folder, env=os.environ | caches, check=True)


def _link_elf(folder: Path, inputs: list[str], architecture: str, output: str) -> None:
    _zig(folder, "ld.lld", "-shared", "-Bsymbolic", "-z", "noexecstack", "-o", output, *inputs)


def _link_mach_o(folder: Path, inputs: list[str], architecture: str, output: str) -> None:
    options = "-dynamic", "-fallow-shlib-undefined", "-fno-compiler-rt", "-target", f"{architecture}-macos.11.0"
    _zig(folder, "build-lib", *options, f"-femit-bin={output}", *inputs)


def _link_dll(folder: Path, inputs: list[str], architecture: str, output: str) -> None:
    machine = {"x86_64": "x64", "aarch64": "arm64"}[architecture]
    for library, names in _WINDOWS_IMPORTS.items():
        (folder / f"{library}.def").write_text("\n".join([f"LIBRARY {library}.dll", "EXPORTS", *names.split()]))
        _zig(folder, "lib", f"/def:{library}.def", f"/machine:{machine}", f"/out:{library}.lib")
    exports = "/export:kernels,DATA", "/export:sources,DATA", "/export:runs_here"
    # LLVM names `_fltused` for Microsoft's C library, which is not linked. Any address will do.
    options = "/dll", "/noentry", "/nodefaultlib", "/alternatename:_fltused=sources", f"/machine:{machine}"
    imports = [f"{library}.lib" for library in _WINDOWS_IMPORTS]
    _zig(folder, "lld-link", *options, *exports, f"/out:{output}", *inputs, *imports)

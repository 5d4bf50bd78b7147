"""Runs an unmodified Python program with faiss patched."""

import os
import runpy
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import NoReturn

from adaptive_index.faiss._patching import patch_faiss


def run_patched(command: Sequence[str]) -> None:
    """Patch faiss, and then do in this process what `python *command` would do.

    Whatever the program raises passes through, `SystemExit` included. If it cannot be found, one line is printed and
    `SystemExit(2)` is raised. A script finds its absolute path in `sys.argv[0]`.

    Args:
        command: A script and its arguments, or "-m", a module and its arguments.
    """
    is_module = list(command[:1]) == ["-m"]
    if len(command) <= is_module:
        _refuse("name a script, or -m and a module")
    target, *arguments = command[is_module:]
    sys.argv = [target, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(target))
    patch_faiss()
    if is_module:
        if not _module_exists(target):
            _refuse(f"there is no module named {target}")
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        if not os.path.exists(target):
            _refuse(f"there is no file named {target}")
        runpy.run_path(os.path.abspath(target), run_name="__main__")  # `__file__` must outlive a change of folder


def _module_exists(name: str) -> bool:
    try:
        return not name.startswith(".") and find_spec(name) is not None
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            return False
        raise  # one of the program's own packages failed to import something


def _refuse(reason: str) -> NoReturn:
    print(f"adaptive-index run: {reason}", file=sys.stderr)
    raise SystemExit(2)

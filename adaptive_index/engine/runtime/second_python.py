"""Starts another Python to compile in.

In a thread, the compiler would hold the GIL against the searches, delay a fork or the program's exit, and take the
program with it if memory ran out.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from .native import unpatched

# The path comes first, since the call can be unpickled only once its module can be imported.
_MAIN = "import pickle, sys; sys.path = pickle.load(sys.stdin.buffer); pickle.load(sys.stdin.buffer)()"


def is_available() -> bool:
    """In a frozen program or a server that embeds Python, `sys.executable` is that program."""
    return not hasattr(sys, "frozen") and Path(sys.executable or "").name.lower().startswith("python")


def start(**options: Any) -> subprocess.Popen[bytes]:
    """Start a Python that has none of the program's streams. Call this between forks, which would inherit its pipes."""
    return unpatched("subprocess").Popen(  # gevent's works only in the main thread
        [sys.executable, "-P", "-c", _MAIN],  # -P keeps the current folder's modules out of it
        stdin=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # which keeps the terminal's Ctrl-C and hang-up from it
        **options,
    )


def send(python: subprocess.Popen[bytes], call: Callable[[], None]) -> None:
    """Tell it what to run. If it has ended already, its exit status says so."""
    assert python.stdin
    with suppress(OSError), python.stdin:
        python.stdin.write(pickle.dumps(sys.path) + pickle.dumps(call))


def raise_if_killed(status: int) -> None:
    """Compiling in the program instead could get the program killed."""
    if os.name == "posix" and status == -signal.SIGKILL:
        raise MemoryError("the compiler was killed, perhaps for lack of memory")

"""A compiler for one program, for when the cache cannot be shared. It sends kernels by pipe, and ends with it."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import IO

from . import cache, second_python
from .compiling import Kernel
from .forks import between_forks
from .native import sleep, start_thread
from .orders import Order, for_this_build
from .threads import BackgroundTask

_HEADER = b"kernel:"  # followed by the size of the code


def compile_through_pipe(kernels: list[Kernel], load: Callable[[Kernel, bytes], None], task: BackgroundTask) -> None:
    """Load each kernel as it arrives. Return early if the compiler fails, or the task is cancelled.

    Raises:
        OSError: The compiler cannot be started.
    """
    with between_forks(partial(second_python.start, stdout=subprocess.PIPE)) as compiler:
        try:
            assert compiler.stdout
            task.on_cancel(compiler.kill)
            orders = [Order.of(kernel) for kernel in kernels]
            second_python.send(compiler, for_this_build(partial(_serve, os.getpid(), orders)))
            for kernel in kernels:
                load(kernel, _receive(compiler.stdout))
        except EOFError:
            status = compiler.wait()
            if not task.stop[0]:
                second_python.raise_if_killed(status)
        finally:
            compiler.kill()


def _receive(pipe: IO[bytes]) -> bytes:
    """Read one kernel, past anything that the other Python printed as it started."""
    for line in pipe:
        if line.startswith(_HEADER):
            size = int(line.removeprefix(_HEADER))
            if len(code := pipe.read(size)) == size:
                return code
    raise EOFError


def _serve(program: int, orders: list[Order]) -> None:
    """The compiler's process."""

    def end_with_program() -> None:
        while os.getppid() == program:
            sleep(0.1)
        os._exit(1)

    if os.name == "posix":  # elsewhere, the program kills it on exit
        start_thread("watcher", end_with_program)
    for order in orders:
        code = cache.read(order.name) or order.compile()
        cache.write(order.name, code)
        sys.stdout.buffer.write(b"\n%s%d\n%s" % (_HEADER, len(code), code))
        sys.stdout.buffer.flush()

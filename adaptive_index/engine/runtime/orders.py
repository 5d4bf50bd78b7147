"""How a program names the kernels that it lacks, and how the compiler's process finds and compiles them."""

import importlib
import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from numba import config

from . import cache
from .compiling import Kernel, StepCompiler

KERNELS: dict[str, Kernel] = {}  # by name


class Order(NamedTuple):
    module: str
    name: str

    @classmethod
    def of(cls, kernel: Kernel) -> "Order":
        return cls(kernel.function.__module__, kernel.name)

    def compile(self) -> bytes:
        importlib.import_module(self.module)
        return KERNELS[self.name].compile()


def for_this_build(serve: Callable[[], None]) -> Callable[[], None]:
    """Return the call that a compiler's process makes."""
    return partial(_main, serve, cache.build_name(), config.CACHE_DIR)


def _main(serve: Callable[[], None], build_name: str, cache_folder: str) -> None:
    if build_name == cache.build_name():  # or else the package was replaced after the program had imported it
        config.CACHE_DIR = cache_folder
        StepCompiler.takes_shortcut = True
        serve()
    os._exit(0)  # there is nothing to tidy up

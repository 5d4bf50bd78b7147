"""Lets a test have kernels of its own, which are compiled and cached as the engine's are."""

import hashlib
from pathlib import Path

from adaptive_index.engine.kernels.primitives.structs import annotations_of, require_type
from adaptive_index.engine.runtime.loading import KernelGroup


def new_kernel_group(source):
    """Return a decorator for the kernels of one file. They are compiled together, when the first is called."""
    group, digest = KernelGroup(), hashlib.sha256(Path(source).read_bytes()).hexdigest()[:12]

    def decorate(function):
        function.__name__ += f"_{digest}"  # the cache watches only the engine's own sources
        kernel = group.kernel(function)

        def call(*arguments):
            for (name, annotation), argument in zip(annotations_of(function).items(), arguments, strict=True):
                require_type(argument, annotation, name)
            assert group.wait()
            return kernel(*arguments)

        return call

    return decorate

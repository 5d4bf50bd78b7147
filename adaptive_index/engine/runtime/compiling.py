"""The decorators under which all of the engine's machine code is compiled.

No compiled code allocates. So it pays for no reference counting, cannot run out of memory, and returns no array,
which Ctrl-C could interrupt in the making.

numba has no public way to store a compiled function or to spare its parts from being optimised twice. The private names
that do this are imported where they are used, so that a numba without them fails to compile and not to import.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import config, njit
from numba.core.compiler import Compiler

from ..kernels.primitives.structs import annotations_of, numba_type, require_type

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


class Kernel:
    """An entry point to machine code: serial, free of the GIL, and callable once its group is loaded.

    It is compiled once, for the types that its annotations give.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.name = function, f"{function.__module__}.{function.__name__}"
        self.entry_point: Any = None

    def __call__(self, *arguments: Any) -> Any:
        # This goes past numba's dispatch, which would take longer over the arguments' types than a small search.
        return self.entry_point(*arguments)

    def compile(self) -> bytes:
        """Return the machine code, in the form that `load` takes."""
        from numba.core.compiler_lock import global_compiler_lock
        from numba.core.serialize import dumps

        signature = tuple(map(numba_type, annotations_of(self.function).values()))
        dispatcher = njit(signature, nogil=True, **_OPTIONS)(self.function)
        with global_compiler_lock:
            return dumps(dispatcher.overloads[signature]._reduce())

    def load(self, code: bytes) -> None:
        from numba.core.compiler import CompileResult
        from numba.core.compiler_lock import global_compiler_lock
        from numba.core.registry import cpu_target
        from numba.core.serialize import cloudpickle

        with global_compiler_lock:
            if self.entry_point is None:  # another thread may have been quicker
                compiled = CompileResult._rebuild(cpu_target.target_context, *cloudpickle.loads(code))
                self.entry_point = self._checking(compiled.entry_point) if config.BOUNDSCHECK else compiled.entry_point

    def _checking(self, entry_point: Callable[..., Any]) -> Callable[..., Any]:
        parameters = annotations_of(self.function).items()

        def call(*arguments: Any) -> Any:
            for (name, annotation), argument in zip(parameters, arguments, strict=True):
                require_type(argument, annotation, name)
            return entry_point(*arguments)

        return call


@cache
def _unfinished_library() -> type:
    from numba.core.codegen import JITCodeLibrary

    class UnfinishedLibrary(JITCodeLibrary):
        """numba would optimise a part and turn it into machine code, and again for each caller up to the kernel."""

        def _optimize_final_module(self) -> None:
            pass

        def _finalize_final_module(self) -> None:
            self._finalized = True

    return UnfinishedLibrary


class StepCompiler(Compiler):
    """Halves the time to compile, by way of numba's internals. So only a process that may fail switches it on."""

    takes_shortcut = False

    def define_pipelines(self) -> Any:
        if self.takes_shortcut:
            context = self.state.targetctx
            self.state.library = _unfinished_library()(context.codegen(), self.state.func_id.func_qualname)
            # numba wants a built-in function of its own for each part, which is never called.
            self.state.targetctx = context.subtarget(get_executable=lambda *_: [].clear)
        return super().define_pipelines()


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a part of a kernel that is copied into each of its callers."""
    return njit(forceinline=True, no_cpython_wrapper=True, pipeline_class=StepCompiler, **_OPTIONS)(function)


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a part of a kernel that is large enough to be worth a call."""
    return njit(no_cpython_wrapper=True, pipeline_class=StepCompiler, **_OPTIONS)(function)

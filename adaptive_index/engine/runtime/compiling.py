"""The two decorators under which all of the engine's machine code is compiled.

No compiled code allocates. So it pays for no reference counting, cannot run out of memory, and returns no array,
which Ctrl-C could interrupt in the making.
"""

from collections.abc import Callable
from typing import Any

from numba import config, njit
from numba.core import serialize
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from ..kernels.arrays import field_annotations, numba_type, require_type

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


class Kernel:
    """An entry point to machine code: serial, free of the GIL, and callable once its group is loaded."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.name = function, f"{function.__module__}.{function.__name__}"
        self.entry_point: Any = None

    def __call__(self, *arguments: Any) -> Any:
        # This goes past numba's dispatch, which would take longer over the arguments' types than a small search.
        return self.entry_point(*arguments)

    def compile(self) -> bytes:
        """Return the machine code, in the form that `load` takes."""
        signature = tuple(map(numba_type, field_annotations(self.function).values()))
        dispatcher = njit(signature, nogil=True, **_OPTIONS)(self.function)
        with global_compiler_lock:
            return serialize.dumps(dispatcher.overloads[signature]._reduce())

    def load(self, code: bytes) -> None:
        with global_compiler_lock:
            if self.entry_point is None:  # another thread may have been quicker
                compiled = CompileResult._rebuild(cpu_target.target_context, *serialize.cloudpickle.loads(code))
                self.entry_point = self._checking(compiled.entry_point) if config.BOUNDSCHECK else compiled.entry_point

    def _checking(self, entry_point: Callable[..., Any]) -> Callable[..., Any]:
        parameters = field_annotations(self.function).items()

        def call(*arguments: Any) -> Any:
            for (name, annotation), argument in zip(parameters, arguments, strict=True):
                require_type(argument, annotation, name)
            return entry_point(*arguments)

        return call


class _InlinedLibrary(JITCodeLibrary):
    """The code of a step, which only ever runs as part of a kernel.

    numba would optimise it and turn it into machine code, and do so again for each caller on the way up to the kernel.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class StepCompiler(Compiler):
    """Halves the time to compile, by way of numba's internals. So only a process that may fail switches it on."""

    takes_shortcut = False

    def define_pipelines(self) -> Any:
        if self.takes_shortcut:
            context = self.state.targetctx
            self.state.library = _InlinedLibrary(context.codegen(), self.state.func_id.func_qualname)
            # numba wants a built-in function of its own for each step, which is never called.
            self.state.targetctx = context.subtarget(get_executable=lambda *_: [].clear)
        return super().define_pipelines()


def step(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a part of a kernel, to be inlined into its callers."""
    return njit(forceinline=True, no_cpython_wrapper=True, pipeline_class=StepCompiler, **_OPTIONS)(function)

"""Has numba translate the kernels into one LLVM module, and optimises that once.

numba would optimise each function, and again inside each of its callers. It has no public way to leave that out, so
this replaces some of its internals, and the build pins its version.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from numba import njit, types
from numba.core import cgutils
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.cpu import CPUContext
from numba.core.datamodel.models import TupleModel
from numba.core.errors import NumbaError
from numba.core.registry import CPUDispatcher
from numba.extending import typeof_impl

from adaptive_index.engine.kernels import language
from kernel_compiler.entry_points import entry_points
from kernel_compiler.linking import EXPORTS
from kernel_compiler.primitives import atomics, lookups, products, simd, structs, views

_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
_modules: list[str] = []
_subroutines: list[Any] = []


class _Untranslated(JITCodeLibrary):
    """Only keeps the text of what numba gives it."""

    def add_ir_module(self, module: Any) -> None:
        _modules.append(cgutils.normalize_ir_text(str(module)))

    def finalize(self) -> None:
        self._finalized = True


JITCPUCodegen._library_class = _Untranslated
CPUContext.get_executable = lambda *_: [].clear  # numba wants a function of its own for each, and never calls it
# numba would copy the records of a tuple that is returned, and cannot read them back.
TupleModel.get_return_type = TupleModel.get_value_type
TupleModel.as_return = TupleModel.from_return = lambda self, builder, value: value
for _primitives in (atomics, lookups, products, simd, views):
    _public = {name: value for name, value in vars(_primitives).items() if not name.startswith("_")}
    vars(getattr(language, _primitives.__name__.rpartition(".")[2])).update(_public)


class _Dispatcher(CPUDispatcher):
    def get_call_template(self, args: Any, kws: Any) -> Any:
        """numba would translate a part anew for each constant that it is called with."""
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)


@cache
def _dispatcher(part: language.Part) -> Any:
    dispatcher = njit(forceinline=part.is_inlined, **_OPTIONS)(part.function)
    dispatcher.__class__ = _Dispatcher
    if not part.is_inlined:
        _subroutines.append(dispatcher)
    return dispatcher


@typeof_impl.register(language.Part)
def _type_of_part(part: language.Part, context: Any) -> Any:
    return types.Dispatcher(_dispatcher(part))


def machine_code(kernels: Mapping[str, Callable[..., Any]], sources: bytes, machine: llvm.TargetMachine) -> bytes:
    """Return an object file that exports the kernels and the list of their sources."""
    compiled = {}
    for name, function in kernels.items():
        signature = tuple(map(structs.numba_type, structs.annotations_of(function).values()))
        try:
            compiled[name] = njit(signature, **_OPTIONS)(function).overloads[signature]
        except NumbaError as error:
            raise SystemExit(f"in {name}: {error}") from None
    whole = _parsed(str(entry_points(compiled, sources)), machine)
    for text in _modules:
        whole.link_in(_parsed(text, machine))
    called = {each.fndesc.mangled_name for dispatcher in _subroutines for each in dispatcher.overloads.values()}
    for symbol in (*whole.functions, *whole.global_variables):
        if not (symbol.is_declaration or symbol.name in EXPORTS):
            symbol.linkage = "internal"
        if symbol.name in called:
            symbol.add_function_attribute("noinline")
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(whole, passes)
    if needed := [each.name for each in (*whole.functions, *whole.global_variables) if _is_numbas(each)]:
        raise RuntimeError(f"the kernels would need numba at run time, for {', '.join(needed)}")
    return machine.emit_object(whole)


def _parsed(text: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return module


def _is_numbas(symbol: llvm.ValueRef) -> bool:
    return symbol.name.startswith("numba.dynamic") or (
        symbol.is_declaration and symbol.name.startswith(("numba", "NRT"))
    )

"""What LLVM is told of each instruction set, and the function `runs_here`, which asks the processor for the same."""

import ctypes
import sys
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir

from kernel_compiler.building import InstructionSet

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
llvm.initialize_native_asmparser()

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_EAX, _EBX, _ECX = range(3)
# Where `cpuid` reports each feature: its leaf, subleaf, register and bit.
_X86_64_V3 = {
    "ssse3": (1, 0, _ECX, 9),
    "fma": (1, 0, _ECX, 12),
    "sse4.2": (1, 0, _ECX, 20),
    "popcnt": (1, 0, _ECX, 23),
    "xsave": (1, 0, _ECX, 27),  # as the system has switched it on
    "avx": (1, 0, _ECX, 28),
    "f16c": (1, 0, _ECX, 29),
    "bmi": (7, 0, _EBX, 3),
    "avx2": (7, 0, _EBX, 5),
    "bmi2": (7, 0, _EBX, 8),
    "lzcnt": (0x80000001, 0, _ECX, 5),
}
_X86_64_V4 = _X86_64_V3 | {
    "avx512f": (7, 0, _EBX, 16),
    "avx512dq": (7, 0, _EBX, 17),
    "avx512bw": (7, 0, _EBX, 30),
    "avx512vl": (7, 0, _EBX, 31),
}


class _Needs(NamedTuple):
    features: dict[str, Any]
    saved_registers: int = 0  # the bits of XCR0 by which the system says that it saves the wide registers


_NEEDS = {
    "generic": _Needs({}),
    "avx2": _Needs(_X86_64_V3, 0x06),
    "avx-vnni": _Needs(_X86_64_V3 | {"avxvnni": (7, 1, _EAX, 4)}, 0x06),
    "avx512": _Needs(_X86_64_V4, 0xE6),
    "avx512-vnni": _Needs(_X86_64_V4 | {"avx512vnni": (7, 0, _ECX, 11)}, 0xE6),
    "sdot": _Needs({"dotprod": None}),
}
_SYSTEMS = {"linux": "unknown-linux-gnu", "darwin": "apple-macosx11.0", "win32": "pc-windows-msvc"}


def target_machine(instruction_set: InstructionSet, system: str) -> llvm.TargetMachine:
    target = llvm.Target.from_triple(f"{instruction_set.architecture}-{_SYSTEMS[system]}")
    return target.create_target_machine(
        cpu="generic",
        features=",".join(f"+{name}" for name in _NEEDS[instruction_set.name].features),
        opt=3,
        reloc="pic",
        codemodel="small",
    )


def check_as_machine_code(instruction_set: InstructionSet, system: str) -> bytes:
    """`runs_here` is compiled apart, for every processor of the architecture."""
    machine = target_machine(instruction_set._replace(name="generic"), system)
    return machine.emit_object(_check(instruction_set, system, machine))


def runs_here(instruction_set: InstructionSet) -> bool:
    machine = llvm.Target.from_default_triple().create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(_check(instruction_set, sys.platform, machine), machine)
    return bool(ctypes.CFUNCTYPE(ctypes.c_int32)(engine.get_function_address("runs_here"))())


def _check(instruction_set: InstructionSet, system: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    module, needs = ir.Module(), _NEEDS[instruction_set.name]
    module.triple = machine.triple
    builder = ir.IRBuilder(ir.Function(module, ir.FunctionType(_I32, []), "runs_here").append_basic_block())
    if needs.features and instruction_set.architecture == "x86_64":
        _ask_x86(builder, needs, system)
    elif needs.features:
        _ask_for_dot_product(builder, system)
    builder.ret(_I32(1))
    return llvm.parse_assembly(str(module))


def _require_bits(builder: ir.IRBuilder, word: ir.Value, bits: int) -> None:
    with builder.if_then(builder.icmp_unsigned("!=", builder.and_(word, word.type(bits)), word.type(bits))):
        builder.ret(_I32(0))


def _ask_x86(builder: ir.IRBuilder, needs: _Needs, system: str) -> None:
    def cpuid(leaf: int, subleaf: int, register: int) -> ir.Value:
        signature = ir.FunctionType(ir.LiteralStructType([_I32] * 4), [_I32, _I32])
        constraints = "={ax},={bx},={cx},={dx},{ax},{cx}"
        found = builder.asm(signature, "cpuid", constraints, [_I32(leaf), _I32(subleaf)], side_effect=False)
        return builder.extract_value(found, register)

    # In a virtual machine each question takes microseconds, so none is asked twice.
    words: dict[tuple[int, int, int], int] = {}
    for leaf, subleaf, register, bit in needs.features.values():
        words[leaf, subleaf, register] = words.get((leaf, subleaf, register), 0) | 1 << bit
    for place, bits in words.items():
        _require_bits(builder, cpuid(*place), bits)
    # macOS starts to save the registers of AVX-512 only once a thread uses them.
    saved = needs.saved_registers & (0x06 if system == "darwin" else 0xFF)
    _require_bits(
        builder, builder.asm(ir.FunctionType(_I32, [_I32]), "xgetbv", "={ax},{cx},~{dx}", [_I32(0)], True), saved
    )


def _ask_for_dot_product(builder: ir.IRBuilder, system: str) -> None:
    """All of Apple's processors have it."""
    if system == "linux":  # AT_HWCAP, and HWCAP_ASIMDDP in it
        ask = ir.Function(builder.module, ir.FunctionType(_I64, [_I64]), "getauxval")
        _require_bits(builder, builder.call(ask, [_I64(16)]), 1 << 20)
    elif system == "win32":  # PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE
        ask = ir.Function(builder.module, ir.FunctionType(_I32, [_I32]), "IsProcessorFeaturePresent")
        _require_bits(builder, builder.call(ask, [_I32(43)]), 1)

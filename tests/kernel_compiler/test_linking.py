"""The libraries for macOS and Windows, as far as they can be checked without running them."""

import hashlib
import struct

import pytest

from kernel_compiler import building, linking

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])]

# With no wide instructions, x86 needs the most from the C library. On ARM, this set asks the system a question.
SETS = {"x86_64": "generic", "aarch64": "sdot"}
FLAT_LOOKUP = -2


@pytest.fixture(scope="module")
def lief():
    import lief

    return lief


@pytest.fixture(scope="module")
def paths():
    libraries = {
        (system, architecture): building.Library(each, building.ROOT / "build/foreign", system=system)
        for system in ("darwin", "win32")
        for architecture, name in SETS.items()
        for each in building.sets_named([name], architecture)
    }
    building.build(list(libraries.values()))
    return {key: library.path for key, library in libraries.items()}


@pytest.fixture(scope="module")
def pythons_functions(lief):
    """Those that the library for this machine uses."""
    [native] = building.sets_named([building.NATIVE])
    library = lief.parse(building.Library(native, building.ROOT / building.LIBRARIES).path)
    names = {symbol.name for symbol in library.dynamic_symbols if symbol.name.startswith("Py")}
    assert "PyEval_SaveThread" in names
    return names


def test_a_dylib_finds_python_in_the_process_and_the_rest_in_the_system(lief, paths, pythons_functions, architecture):
    library = lief.parse(paths["darwin", architecture])
    assert library.header.cpu_type.name == {"x86_64": "X86_64", "aarch64": "ARM64"}[architecture]
    assert {f"_{name}" for name in linking.EXPORTS} <= {symbol.name for symbol in library.exported_symbols}
    anywhere = {each.symbol.name for each in library.bindings if each.library_ordinal == FLAT_LOOKUP}
    assert anywhere == {f"_{name}" for name in pythons_functions}
    homes = {each.library.name for each in library.bindings if each.library_ordinal != FLAT_LOOKUP}
    assert homes == {"/usr/lib/libSystem.B.dylib"}
    if architecture == "aarch64":
        assert_signed(paths["darwin", architecture].read_bytes(), library.code_signature.data_offset)


def assert_signed(content, start):
    """macOS on ARM ends a process that loads a page whose hash is not in the signature."""
    directory = content[start + struct.unpack_from(">I", content, start + 16)[0] :]
    magic, flags, first_hash, pages, end, page_bits = struct.unpack_from(">I8xII8xII3xB", directory)
    assert (magic, flags & 2, end) == (0xFADE0C02, 2, start)  # a code directory, ad hoc, of all before it
    page = 1 << page_bits
    hashes = [hashlib.sha256(content[place : min(place + page, end)]).digest() for place in range(0, end, page)]
    assert directory[first_hash : first_hash + 32 * pages] == b"".join(hashes)


def test_a_dll_needs_only_pythons_stable_library_and_the_systems_own(lief, paths, pythons_functions, architecture):
    library = lief.parse(paths["win32", architecture])
    assert library.header.machine.name == {"x86_64": "AMD64", "aarch64": "ARM64"}[architecture]
    assert {entry.name for entry in library.get_export().entries} == set(linking.EXPORTS)
    imports = {each.name: {entry.name for entry in each.entries} for each in library.imports}
    assert imports.keys() == {"python3.dll", "ucrtbase.dll", "kernel32.dll", "ntdll.dll"}
    assert imports["python3.dll"] == pythons_functions
    assert library.has_relocations  # the table of kernels holds addresses

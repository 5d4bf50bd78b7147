"""The process that builds one library. It reads a pickled `Library` from its standard input."""

import pickle
import sys
from importlib import import_module
from types import ModuleType

from kernel_compiler.building import KERNEL_SOURCES, ROOT, Library, python_files


def _skip_packages_above(source: str) -> None:
    """Enter them as empty, since they import faiss and load the library that is to be built."""
    folders = source.split("/")[:-1]
    for depth in range(1, len(folders) + 1):
        name = ".".join(folders[:depth])
        sys.modules.setdefault(name, ModuleType(name)).__path__ = [str(ROOT.joinpath(*folders[:depth]))]


def _import_kernels(library: Library) -> Library:
    for source in (*KERNEL_SOURCES, *library.kernels_of, "adaptive_index/engine/runtime/library.py"):
        _skip_packages_above(source)
    table = import_module("adaptive_index.engine.kernels.instruction_sets")
    library = library._replace(instruction_set=table.InstructionSet(*library.instruction_set))
    loader = ModuleType("adaptive_index.engine.runtime.library")
    vars(loader).update(INSTRUCTION_SET=library.instruction_set, ENTRY_POINTS={}, SYSTEM=library.system)
    sys.modules[loader.__name__] = loader
    return library


def main() -> None:
    library = pickle.load(sys.stdin.buffer)
    sources = library.sources  # before they are read, so that an edit meanwhile makes the library stale
    library = _import_kernels(library)
    files = [name for name in python_files(library.kernels_of) if not name.endswith("__init__.py")]
    modules = {import_module(name.removesuffix(".py").replace("/", ".")).__name__ for name in files}

    from adaptive_index.engine.kernels.language import KERNELS
    from kernel_compiler import linking, processors, translating

    kernels = {name: function for name, function in KERNELS.items() if function.__module__ in modules}
    instruction_set, system = library.instruction_set, library.system
    objects = [
        translating.machine_code(kernels, sources, processors.target_machine(instruction_set, system)),
        processors.check_as_machine_code(instruction_set, system),
    ]
    linking.link(objects, instruction_set.architecture, system, library.path)


if __name__ == "__main__":
    main()

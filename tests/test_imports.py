"""Imports point one way, those inside functions too."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

from kernel_compiler.building import KERNEL_SOURCES, python_files

PACKAGE = Path(__file__).parents[1] / "adaptive_index"
# From the top down. A part may import from the layers below its own.
LAYERS = [
    {"cli", "distributed", "builtin", "_pyinstaller"},
    {"__init__"},
    {"harness", "neighbors", "faiss"},
    {"datafiles", "clustering"},
    {"flat"},
    {"hooks"},
    {"engine"},
]
DEPTHS = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}


def names_imported(source, package):
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return names


def parts_imported(source, package):
    """Return the parts that the source imports. A name that the package itself exports belongs to `__init__`."""
    paths = [[*name.split("."), "__init__"] for name in names_imported(source, package)]
    return {path[1] if path[1] in DEPTHS else "__init__" for path in paths if path[0] == PACKAGE.name}


def test_no_part_imports_from_its_own_layer_or_a_higher_one():
    found, wrong = set(), []
    for file in PACKAGE.rglob("*.py"):
        path = file.relative_to(PACKAGE.parent)
        found.add(part := path.parts[1].removesuffix(".py"))
        others = parts_imported(file.read_text("utf-8"), ".".join(path.parent.parts)) - {part}
        wrong += [f"{path} imports {other}" for other in others if DEPTHS[other] <= DEPTHS[part]]
    assert found == set(DEPTHS)
    assert wrong == []


def test_the_kernels_import_only_what_a_library_lists_as_its_sources():
    listed = tuple(source.removesuffix(".py").replace("/", ".") + "." for source in KERNEL_SOURCES)
    others = set()
    for file in map(Path, python_files(KERNEL_SOURCES)):
        names = names_imported((PACKAGE.parent / file).read_text("utf-8"), ".".join(file.parent.parts))
        others |= {name for name in names if name.startswith(PACKAGE.name) and not name.startswith(listed)}
    assert {name.rpartition(".")[0] for name in others} == {"adaptive_index.engine.runtime.library"}


@pytest.mark.parametrize(
    ("source", "part"),
    [
        ("def late():\n    import adaptive_index.flat.index", "flat"),
        ("from adaptive_index import hooks", "hooks"),
        ("from ..flat import index", "flat"),
        ("from adaptive_index import AdaptiveFlatIndex", "__init__"),
        ("import faiss, adaptive_index", "__init__"),
    ],
)
def test_each_spelling_of_an_import_is_seen(source, part):
    assert parts_imported(source, "adaptive_index.engine") == {part}

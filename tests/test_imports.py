"""Imports point one way, those inside functions too."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

from adaptive_index.engine.runtime.cache import KERNEL_SOURCES

PACKAGE = Path(__file__).parents[1] / "adaptive_index"
# From the top down. A part may import from the layers below its own.
LAYERS = [
    {"cli", "distributed", "builtin"},
    {"__init__"},
    {"harness", "neighbors", "faiss"},
    {"datafiles"},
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
    # The one exception lets a frozen program find the built-in plugins.
    assert wrong == [f"{Path('adaptive_index/hooks/registry.py')} imports builtin"]


def test_the_kernels_import_only_what_their_cache_watches():
    watched = tuple(
        f"adaptive_index.engine.{path.removesuffix('.py').strip('/')}.".replace("/", ".") for path in KERNEL_SOURCES
    )
    others = []
    for file in (PACKAGE / "engine" / "kernels").rglob("*.py"):
        names = names_imported(file.read_text("utf-8"), ".".join(file.parent.relative_to(PACKAGE.parent).parts))
        others += [
            (file.name, name) for name in names if name.startswith(PACKAGE.name) and not name.startswith(watched)
        ]
    # A group only lists kernels, and puts nothing into their machine code.
    assert others == [("groups.py", "adaptive_index.engine.runtime.loading.KernelGroup")]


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

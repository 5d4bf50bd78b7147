"""Puts the swap's classes and functions into the real faiss module, and takes them out again."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import faiss

from adaptive_index.faiss import _REPLACEMENTS
from adaptive_index.flat.inputs import TORCH_UTILS

_displaced: dict[str, Any] = {}


def patch_faiss() -> None:
    """Make the real `faiss` module give our flat indexes, to every library in this process.

    It replaces the names that `from adaptive_index import faiss` replaces. `import faiss` may come before or after,
    but a name taken earlier with `from faiss import ...` stays faiss's, and so do existing indexes. Calling it again
    changes nothing. A forked child inherits the patch, but a new interpreter does not.
    """
    if _TorchUtilsFinder not in sys.meta_path:
        sys.meta_path.insert(0, _TorchUtilsFinder)
    for name, replacement in _REPLACEMENTS.items():
        _displaced.setdefault(name, getattr(faiss, name))
        setattr(faiss, name, replacement)


def unpatch_faiss() -> None:
    """Undo `patch_faiss`, if it is in force. Indexes that were made meanwhile stay ours and keep working."""
    for name in list(_displaced):
        setattr(faiss, name, _displaced.pop(name))
    if _TorchUtilsFinder in sys.meta_path:
        sys.meta_path.remove(_TorchUtilsFinder)


class _TorchUtilsFinder:
    """Lifts the patch while `faiss.contrib.torch_utils` is imported.

    That module rewrites the methods of every index class in `faiss`. It fails on ours, which take tensors already, and
    it must find faiss's own, which `Kmeans` and others go on using.
    """

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != TORCH_UTILS:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not cls)
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            spec.loader = _UnpatchedLoader(spec.loader)
        return spec


class _UnpatchedLoader(Loader):
    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        import_module("torch")  # takes seconds, during which other threads should still get our indexes
        was_patched = bool(_displaced)
        try:
            unpatch_faiss()
            self._loader.exec_module(module)
        finally:
            if was_patched:
                patch_faiss()

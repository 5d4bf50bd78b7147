"""Makes `adaptive_index.faiss.contrib` and the modules below it other names for faiss's own, not second copies."""

import sys
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

_OURS, _THEIRS = __name__, "faiss.contrib"


class _Alias(Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        is_alias = name.startswith(f"{_OURS}.") and find_spec(name.replace(_OURS, _THEIRS, 1))
        return ModuleSpec(name, self) if is_alias else None

    def exec_module(self, module: ModuleType) -> None:
        # An import returns whatever its module has left in `sys.modules`.
        sys.modules[module.__name__] = import_module(module.__name__.replace(_OURS, _THEIRS, 1))


sys.meta_path.insert(0, _Alias())
sys.modules[_OURS] = import_module(_THEIRS)

"""Puts the libraries into the wheel. An editable install builds this processor's alone, in the checkout."""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

sys.path.insert(0, str(Path(__file__).parents[1]))

from kernel_compiler import building

_PLATFORMS = {
    "linux": {"x86_64": "linux_x86_64", "aarch64": "linux_aarch64"},
    "darwin": {"x86_64": "macosx_11_0_x86_64", "aarch64": "macosx_11_0_arm64"},
    "win32": {"x86_64": "win_amd64", "aarch64": "win_arm64"},
}


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        is_editable = version == "editable"
        names = os.environ.get("ADAPTIVE_INDEX_BUILD_SETS") or (building.NATIVE if is_editable else building.ALL)
        self._scratch = tempfile.TemporaryDirectory()
        folder = building.ROOT / building.LIBRARIES if is_editable else Path(self._scratch.name)
        libraries = [building.Library(each, folder) for each in building.sets_named(names.split(","))]
        building.build(libraries)
        if not is_editable:
            build_data["force_include"] |= {
                str(each.path): f"{building.LIBRARIES}/{each.path.name}" for each in libraries
            }
            build_data |= {"tag": f"cp311-abi3-{_PLATFORMS[sys.platform][building.ARCHITECTURE]}", "pure_python": False}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()

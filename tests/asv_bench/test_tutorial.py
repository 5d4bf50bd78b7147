"""Follow docs/plugins.md from an empty folder, with the page's own files and commands."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
# The page's commands run in this environment and leave it as it was.
PREAMBLE = """
pip() { python -m pip "$@" --target "$SCRATCH/packages"; }
make() { HOME="$SCRATCH" command make -f asv_bench/bench.mk --old-file kernels BIN="$BIN" VENV="$SCRATCH" "$@"; }
"""


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs/plugins.md").read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.slow
def test_the_tutorials_ordering_shows_up_in_compare_and_asv(tmp_path):
    folder, packages = tmp_path / "empty", str(tmp_path / "packages")
    folder.mkdir()
    (folder / "spread.py").write_text(blocks("python")[0])
    (folder / "pyproject.toml").write_text(blocks("toml")[0])
    (tmp_path / ".bench").touch()
    search_path = os.pathsep.join([packages, str(ROOT)])
    environment = os.environ | {
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": search_path,
        "ASV_PYTHONPATH": search_path,
        "CHECKOUT": str(ROOT),
        "SCRATCH": str(tmp_path),
        "BIN": str(BIN),
    }

    def output_of(commands):
        done = subprocess.run(
            ["bash", "-ec", PREAMBLE + commands], cwd=folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    installed, benchmarked, compared = map(output_of, blocks("sh"))
    assert re.search(r"spread-ordering\s+1\.0", installed)
    assert "Plugins: spread-ordering 1.0." in compared
    assert "spread-ordering 1.0" in benchmarked
    assert re.search("Ordering spread against adaptive: one at a time it (wins|ties|loses)", compared)
    assert re.search(r"adaptive \(spread\).* 100%", compared)
    for measurement in ("track_coordinates_read", "track_single_fraction_read", "track_time_over_faiss"):
        for ordering in ("spread", "adaptive"):
            assert re.search(rf"{measurement}[^\n]*\n[^\n]*\n[^[]* {ordering} [^\n]* \d+\.\d+", benchmarked)
    assert "faiss's BLAS is " in benchmarked

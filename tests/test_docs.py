"""The manual's examples run, its links lead somewhere, and its reference matches the docstrings."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from docs import make_reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
NEED_A_CLUSTER = {"dask.md"}
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples(page):
    """Return the page's Python blocks as one script, in which each line has the number that it has on the page."""
    text, script = page.read_text("utf-8"), ""
    for block in FENCED.finditer(text):
        if block[1] == "python":
            script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n")) + block[2]
    return script


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] if page.name in NEED_A_CLUSTER else [])
        for page in PAGES
        if examples(page)
    ],
)
def test_examples_run_from_top_to_bottom_in_an_empty_folder(page, tmp_path):
    done = subprocess.run([sys.executable, "-c", examples(page)], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_links_to_every_page():
    assert [page.name for page in PAGES[1:] if f"]({page.relative_to(ROOT).as_posix()})" not in prose(PAGES[0])] == []


def test_every_file_that_the_contributing_page_names_exists():
    files = [
        path.as_posix()
        for folder in ("adaptive_index", "kernel_compiler", "tests", "docs")
        for path in (ROOT / folder).rglob("*.py")
    ]
    named = re.findall(r"[\w/]+\.py\b", prose(ROOT / "CONTRIBUTING.md"))
    assert named
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []


@pytest.mark.parametrize(
    "module",
    [
        pytest.param(module, marks=[pytest.mark.slow] if module.endswith("distributed") else [])
        for module in make_reference.MODULES
    ],
)
def test_the_reference_is_current(module):
    introduction, *sections = re.split(r"\n(?=## )", make_reference.PAGE.read_text("utf-8"))
    written = dict(zip(make_reference.MODULES, sections, strict=True))[module]
    expected = make_reference.INTRODUCTION, str(make_reference.Section(module))
    assert (introduction, written) == expected, "run `python docs/make_reference.py`"

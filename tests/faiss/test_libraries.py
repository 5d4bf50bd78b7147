"""With faiss patched, unmodified libraries reach our engine at every step and get faiss's neighbours."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.faiss.libraries import SESSIONS
from tests.flat.support import run_python

pytestmark = pytest.mark.slow

# One process serves all six, because importing them takes far longer than using them.
PROGRAM = """
    import importlib.util, json, sys, tempfile
    root, folder, mode = sys.argv[1:]
    sys.path.insert(0, root)
    searches = []
    if mode == "patched":
        import adaptive_index as ai
        from adaptive_index.engine import Engine
        ai.patch_faiss()

        def counted(method):
            return lambda *arguments: searches.append(1) or method(*arguments)

        def refuse(self, writer):
            assert writer is None, f"handed over by {writer}"
            hand_over(self, writer)

        Engine.search, Engine.range_search = counted(Engine.search), counted(Engine.range_search)
        hand_over, ai.flat.store.Store.hand_over = ai.flat.store.Store.hand_over, refuse

    from tests.faiss.libraries import SESSIONS
    report = {}
    for session in SESSIONS:
        if importlib.util.find_spec(session.__name__):
            for step, answers in session(tempfile.mkdtemp(dir=folder)):
                report.setdefault(session.__name__, {})[step] = answers, len(searches)
                searches.clear()
    print(json.dumps(report))
"""


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    root, folder = Path(__file__).parents[2], tmp_path_factory.mktemp("libraries")
    runs = (run_python(PROGRAM, root, folder, mode, timeout=600, HF_HUB_OFFLINE="1") for mode in ("plain", "patched"))
    return [json.loads(printed.splitlines()[-1]) for printed in runs]


@pytest.mark.parametrize("library", [session.__name__ for session in SESSIONS])
def test_a_library_reaches_our_engine_and_gives_faisss_neighbours(library, request):
    if not find_spec(library):
        pytest.skip(f"needs {library}")
    plain, patched = (report[library] for report in request.getfixturevalue("reports"))
    assert len(plain) == len(patched) == 3
    for step, (answers, searches) in patched.items():
        assert answers == plain[step][0], step
        assert searches > 0, step
    if "delete" in patched:
        assert patched["build"][0] != patched["delete"][0] == patched["load"][0]

import numpy as np
import pytest

from adaptive_index import AdaptiveFlatIndex
from adaptive_index.cli import main
from adaptive_index.engine.runtime.library import INSTRUCTION_SET


def test_warm_names_the_instruction_set_after_searching_with_and_without_pruning(capsys, monkeypatch):
    search, tried = AdaptiveFlatIndex.search, set()

    def watched(index, queries, k):
        tried.add((len(queries) > 1, index.explain(queries, k).path == "pruned"))
        return search(index, queries, k)

    monkeypatch.setattr(AdaptiveFlatIndex, "search", watched)
    assert main(["warm"]) == 0
    assert capsys.readouterr().out == f"The {INSTRUCTION_SET.name} kernels work on this machine\n"
    assert len(tried) == 4


@pytest.mark.parametrize("part", [0, 1], ids=["distance", "id"])
@pytest.mark.parametrize(("right_searches", "state"), [(0, "plain"), (3, "prepared")])
def test_warm_fails_on_one_wrong_value(part, right_searches, state, capsys, monkeypatch):
    search, errors = AdaptiveFlatIndex.search, iter(np.arange(4) == right_searches)

    def spoiled(*arguments):
        answer = search(*arguments)
        answer[part][-1, -1] += next(errors)
        return answer

    monkeypatch.setattr(AdaptiveFlatIndex, "search", spoiled)
    assert main(["warm"]) == 1
    message = f"adaptive-index: the {INSTRUCTION_SET.name} kernels gave a wrong answer on a {state} index\n"
    assert tuple(capsys.readouterr()) == ("", message)

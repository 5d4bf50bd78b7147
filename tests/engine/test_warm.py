"""`adaptive-index warm`, and searching where nothing is compiled."""

import numba
import numpy as np

import adaptive_index as ai
from adaptive_index.cli import main
from adaptive_index.engine.runtime import cache
from tests import oracle
from tests.flat.support import METRICS, QUERIES, ROWS, assert_same, filled, run_python


def test_after_warm_a_new_process_compiles_nothing(capsys):
    assert main(["warm"]) == 0
    assert str(cache.folder()) in capsys.readouterr().out
    code = """
        import os
        import numpy as np
        import adaptive_index as ai
        from adaptive_index.engine.runtime.loading import KernelGroup

        KernelGroup._compile = lambda group, _: group.loaded or os._exit(1)
        rows = np.random.default_rng(0).random((5000, 3))
        index = ai.AdaptiveFlatIndex(3)
        index.add(rows)
        index.prepare()
        print(index.explain(rows[:9], 1).path)
    """
    assert run_python(code) == "pruned\n"


def test_warm_says_so_if_the_kernels_cannot_be_kept(tmp_path, monkeypatch, capsys):
    (tmp_path / "a file").touch()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "a file"))
    assert main(["warm"]) != 0
    assert "set NUMBA_CACHE_DIR" in capsys.readouterr().err


def test_with_the_compiler_switched_off_the_bits_are_the_same_and_warm_says_why(tmp_path):
    code = """
        import contextlib, io, sys
        import numpy as np
        import adaptive_index as ai
        from adaptive_index.cli import main
        from adaptive_index.engine.runtime.orders import KERNELS

        queries, found = np.load(sys.argv[1] + "/queries.npy"), []
        for name in sys.argv[2:]:
            index = ai.read_index(f"{sys.argv[1]}/{name}", prepare=True)
            found += [*index.search(queries, 7), *index.search(queries[:1], 7), *index.range_search(queries, 9)]
        np.savez(sys.argv[1] + "/found.npz", *found)
        assert {kernel.entry_point for kernel in KERNELS.values()} == {None}
        index = ai.AdaptiveFlatIndex(queries.shape[1])
        index.add(queries)
        index.prepare()
        assert "NUMBA_DISABLE_JIT" in index.explain(queries, 1).reason
        with contextlib.redirect_stderr(io.StringIO()) as message:
            assert main(["warm"]) != 0
        assert "NUMBA_DISABLE_JIT" in message.getvalue()
    """
    expected = []
    np.save(tmp_path / "queries.npy", QUERIES)
    for metric in METRICS:
        ai.write_index(filled(metric=metric, prepared=True), tmp_path / metric)
        limits, scores, ids = oracle.within(ROWS, QUERIES, 9, metric)
        expected += [*oracle.search(ROWS, QUERIES, 7, metric), *oracle.search(ROWS, QUERIES[:1], 7, metric)]
        expected += [limits.astype(np.uint64), scores.astype(np.float32), ids]
    run_python(code, tmp_path, *METRICS, NUMBA_DISABLE_JIT="1")
    with np.load(tmp_path / "found.npz") as found:
        assert_same(found.values(), expected)

"""A program that gevent patches, before or after it imports the package."""

import pytest

from tests.flat.support import PATIENCE, posix_only, run_python

pytest.importorskip("gevent")

PATCH = """
        from gevent import monkey
        monkey.patch_all()
"""
# As under `gunicorn --preload`, the index is made and used before the patch.
LOAD = """
        import sys, threading
        import faiss, gevent, numpy as np
        import adaptive_index as ai
        from adaptive_index.engine.runtime import interrupts, native, threads
        from adaptive_index.flat.lock import ReadWriteLock
        from tests import oracle

        faiss.omp_set_num_threads(2)
        rows = np.random.default_rng(0).random((20_000, 8), "f")
        index, lock = ai.AdaptiveFlatIndex(8, auto_prepare=False), ReadWriteLock()
        index.add(rows)
        expected = index.search(rows[:500], 3)
"""
SERVE = """
        import os
        from gevent.event import Event

        def check_searches():
            for job in [gevent.spawn(index.search, rows[:500], 3) for _ in range(3)]:
                np.testing.assert_array_equal(job.get(), expected)
            system_threads = threads.run(lambda _: threading.get_native_id(), range(4), 4, threads.new_stop_flag())
            assert len(set(system_threads)) == 4

        np.testing.assert_array_equal([part[:9] for part in expected], oracle.search(rows, rows[:9], 3))
        check_searches()
        index.prepare()
        check_searches()
        if (worker := os.fork()) == 0:
            check_searches()
            os._exit(0)
        assert os.waitpid(worker, 0)[1] == 0

        # A writer waits for a greenlet that pauses inside a read. A worker of the pool waits behind that writer.
        events, go_on = [], Event()
        reader = gevent.spawn(lock.read, lambda: go_on.wait() and events.append("read"))
        writer = gevent.spawn(lock.write, events.append, "write")
        while lock._writer is None:
            gevent.sleep(0)
        go_on.set()
        threads.run(lambda _: lock.read(events.append, "worker"), [0], 1, threads.new_stop_flag(), brief=False)
        assert events == ["read", "write", "worker"]

        # Background work runs beside the greenlets, which go on while one of them waits for it.
        def until_cancelled(task):
            while not task.stop[0]:
                native.pause()

        task = threads.BackgroundTask(until_cancelled)
        gevent.spawn(task.stop.fill, True)
        interrupts.wait_until(lambda: task.has_ended)
        threads.BackgroundTask(until_cancelled)  # for the exit to end
        print("done")
"""


@posix_only
@pytest.mark.parametrize("start", [PATCH + LOAD, LOAD + PATCH], ids=["patched first", "imported first"])
def test_searches_locks_and_background_work(start):
    assert run_python(start + SERVE, timeout=PATIENCE) == "done\n"

import threading
import time

from adaptive_index.harness import progress


def test_the_bar_is_redrawn_during_a_step_and_its_thread_ends_with_it(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_TICK_SECONDS", 0.01)
    shown, deadline = "", time.monotonic() + 60
    with progress.progress_bar(1, "compiling {elapsed}"):
        while shown.count("compiling") < 5:
            assert time.monotonic() < deadline
            time.sleep(0.01)
            shown += capsys.readouterr().err
    assert not any(thread.name == "adaptive-index-progress" for thread in threading.enumerate())

import sys
import threading
import time

from adaptive_index.harness import progress


def test_the_bar_is_redrawn_during_a_step_and_its_thread_ends_with_it(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_TICK_SECONDS", 0.01)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    shown, deadline = "", time.monotonic() + 60
    with progress.progress_bar(1, "compiling {elapsed}"):
        while shown.count("compiling") < 5:
            assert time.monotonic() < deadline
            time.sleep(0.01)
            shown += capsys.readouterr().err
    assert not any(thread.name == "adaptive-index-progress" for thread in threading.enumerate())


def test_nothing_is_drawn_into_a_file_or_a_pipe(capsys):
    with progress.progress_bar(2, progress.TIME_LAYOUT) as bar:
        bar.set_description_str("working")
        bar.update(1)
    assert capsys.readouterr() == ("", "")


def test_the_time_left_leaves_out_the_slow_start(capsys, monkeypatch):
    now = [0.0]
    monkeypatch.setattr("tqdm.std.time", lambda: now[0])
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with progress.progress_bar(100_000, "{time_left}") as bar:
        shown = []
        # Preparing takes 3 seconds, and the rows then take 10.
        for rows, seconds in ((16, 3), (484, 0.05), (1500, 0.15), (8000, 0.8)):
            now[0] += seconds
            bar.update(rows)
            shown.append(bar.format_dict["time_left"])
    assert shown == ["", "", "", ", 00:09 to go"]

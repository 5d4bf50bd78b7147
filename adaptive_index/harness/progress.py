"""A progress bar for a terminal. It shows that it is alive, also during one long step such as preparing."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

STEPS_LAYOUT = "{percentage:3.0f}%|{bar:20}| {elapsed} {desc}"
TIME_LAYOUT = "{percentage:3.0f}%|{bar}| {elapsed} gone{time_left}"
_TICK_SECONDS = 1.0
_STARTING_SHARE, _TELLING_SHARE = 0.01, 0.03


class _Bar(tqdm):
    """The first steps are small and include preparing, so the time left is judged by those that follow them."""

    _start = (0.0, 0.0)  # the work done and the seconds gone when the start was over
    _seconds_left: float | None = None

    def update(self, n: float | None = 1) -> bool | None:
        if not self.disable and n:
            done, gone = self.n + n, self.format_dict["elapsed"]
            if done <= _STARTING_SHARE * self.total:
                self._start = done, gone
            elif done >= _TELLING_SHARE * self.total:
                self._seconds_left = (self.total - done) * (gone - self._start[1]) / (done - self._start[0])
        return super().update(n)

    @property
    def format_dict(self) -> dict[str, Any]:
        left = "" if self._seconds_left is None else f", {self.format_interval(self._seconds_left)} to go"
        return {**super().format_dict, "time_left": left}


@contextmanager
def progress_bar(total: float, layout: str, shown: bool = True) -> Iterator[tqdm]:
    """Yield a bar on standard error whose clock keeps running. tqdm alone redraws only when there is progress."""
    finished = threading.Event()

    def tick() -> None:
        while not finished.wait(_TICK_SECONDS):
            bar.refresh()

    # Given None, tqdm stays silent unless it writes to a terminal.
    with _Bar(total=total, bar_format=layout, leave=False, disable=None if shown else True) as bar:
        ticker = threading.Thread(target=tick, name="adaptive-index-progress", daemon=True)
        if not bar.disable:
            ticker.start()
        try:
            yield bar
        finally:
            finished.set()
            if ticker.is_alive():
                ticker.join()

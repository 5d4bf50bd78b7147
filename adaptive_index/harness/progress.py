"""A progress bar that shows that it is alive, also during one long step such as a first run's compile."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

STEPS_LAYOUT = "{percentage:3.0f}%|{bar:20}| {elapsed} {desc}"
_TICK_SECONDS = 1.0


@contextmanager
def progress_bar(total: float, layout: str, shown: bool = True) -> Iterator[tqdm]:
    """Yield a bar on standard error whose clock keeps running. tqdm alone redraws only when there is progress."""
    finished = threading.Event()

    def tick() -> None:
        while not finished.wait(_TICK_SECONDS):
            bar.refresh()

    with tqdm(total=total, bar_format=layout, leave=False, disable=not shown) as bar:
        ticker = threading.Thread(target=tick, name="adaptive-index-progress", daemon=True)
        if shown:
            ticker.start()
        try:
            yield bar
        finally:
            finished.set()
            if shown:
                ticker.join()

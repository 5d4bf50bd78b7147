from functools import partial

import faiss
import pytest

from adaptive_index.engine import Engine
from adaptive_index.engine.tuning import TUNING
from tests.flat.support import wait_for_background_work


@pytest.fixture
def through_the_engine(monkeypatch):
    """Send small searches to the engine too, or they would never meet its layout or start a build."""
    monkeypatch.setattr("adaptive_index.flat.store.search_if_small", lambda *_: None)


@pytest.fixture
def tune(monkeypatch, through_the_engine):
    """Return a function that sets the tuning of the indexes first used from then on."""
    yield lambda **changes: monkeypatch.setattr(
        "adaptive_index.flat.scans.Engine", partial(Engine, tuning=TUNING._replace(**changes))
    )
    wait_for_background_work()


@pytest.fixture
def eager(tune):
    """Let every search that meets enough new rows start a build, and none repay one."""
    tune(background_share=0, preparing_at_all=1e18, fewest_rows=500, merge_ratio=2, removed_share=0.125)


@pytest.fixture
def one_thread():
    """For tests that call faiss many times on a few rows. Its threads would spin, waiting for a busy core."""
    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    yield
    faiss.omp_set_num_threads(threads)

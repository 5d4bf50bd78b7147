from functools import partial

import pytest

from adaptive_index.engine import Engine
from adaptive_index.engine.kernels.tuning import TUNING
from tests.engine.support import ANY_SIZE
from tests.flat.support import wait_for_background_work


@pytest.fixture
def through_the_engine(tune):
    tune()


@pytest.fixture
def tune(monkeypatch):
    """Return a function that sets the tuning of the indexes first used from then on. Small ones then prune too."""
    yield lambda **changes: monkeypatch.setattr(
        "adaptive_index.flat.scans.Engine", partial(Engine, tuning=TUNING.changed(**ANY_SIZE, **changes))
    )
    wait_for_background_work()


@pytest.fixture
def eager(tune):
    """Let every search that meets enough new rows start a build, and none repay one."""
    tune(background_share=0, preparing_at_all=1e18, fewest_rows=480, merge_ratio=2, removed_share=0.125)

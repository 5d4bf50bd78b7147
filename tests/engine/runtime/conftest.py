import pytest

from adaptive_index.engine.runtime import jobs, pool


@pytest.fixture
def new_pool(monkeypatch):
    """A pool that has no threads yet."""
    monkeypatch.setattr(jobs, "POOL", pool.Pool())
    return jobs.POOL

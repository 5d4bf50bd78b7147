import numba
import pytest

from adaptive_index.engine.runtime import jobs, pool


@pytest.fixture
def new_pool(monkeypatch):
    """A pool that has no threads yet."""
    monkeypatch.setattr(jobs, "POOL", pool.Pool())
    return jobs.POOL


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """A cache that does not exist yet, for this process and those that it starts."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"

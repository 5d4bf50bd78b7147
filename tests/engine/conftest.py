import pytest

from adaptive_index.engine import costs, preparing, searching


@pytest.fixture
def small_blocks(monkeypatch):
    """Let a few hundred rows fill several blocks, and let threads share the smallest job."""
    monkeypatch.setattr(preparing, "block_rows", lambda width: 96)
    monkeypatch.setattr(costs, "THREAD_HANDOVER", 1e-3)


@pytest.fixture
def never_giving_up(monkeypatch):
    """Keep every query on the pruned path, so that the plain scan cannot hide a wrong bound."""
    monkeypatch.setattr(searching, "_LEAST_BUDGET", 1e18)

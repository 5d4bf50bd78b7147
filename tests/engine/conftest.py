import math
from types import SimpleNamespace

import pytest

from adaptive_index.engine.kernels.scans.searching import Call
from adaptive_index.engine.kernels.tuning import Cost
from adaptive_index.engine.runtime.library import ENTRY_POINTS
from tests import libraries
from tests.engine import support
from tests.engine.support import ANY_SIZE


@pytest.fixture
def tune(monkeypatch):
    """Return a function that changes the tuning of the engines made from then on."""
    return lambda **changes: monkeypatch.setattr(support, "TUNING", support.TUNING.changed(**changes))


@pytest.fixture
def small_blocks(tune):
    """Let a few hundred rows fill several blocks, and let threads share the smallest job."""
    tune(narrow_block=150, block=150, block_growth=0, thread_handover=1e-3, **ANY_SIZE)


@pytest.fixture
def never_giving_up(tune):
    """Keep every query on the pruned path, so that the plain scan cannot hide a wrong bound."""
    tune(least_budget=1e18, rest_factor=0, **ANY_SIZE, survivors_per_neighbour=-math.inf, least_gap=-math.inf)


@pytest.fixture
def keeping_to_bytes(tune):
    """Multiply even a small batch in bytes."""
    tune(summing=Cost(1e4, 0))


@pytest.fixture
def keeping_bounds(tune, monkeypatch):
    """Let k-means assign by its bounds, however few the rows and however little they prune."""
    tune(verified_for_a_member=math.inf, thread_handover=1e-3, finding_axes=0)
    monkeypatch.setattr("adaptive_index.clustering.lloyd.bounds_pay", lambda *_: True)


@pytest.fixture(scope="session")
def primitive_kernels():
    libraries.load("primitives")


@pytest.fixture
def watch(monkeypatch):
    """Return a function that watches a kernel. It returns a list, which gains `note(arguments)` after each call."""

    def start(kernel, note=lambda arguments: True):
        notes, entry_point, names = [], ENTRY_POINTS[kernel.__name__], libraries.parameters_of(kernel.__name__)

        def call(*arguments):
            result = entry_point(*arguments)
            named = SimpleNamespace(**dict(zip(names, arguments, strict=True)))
            if "call" in names:  # a repeated request gives a plain tuple
                named.call = Call(*named.call)
            notes.append(note(named))
            return result

        monkeypatch.setitem(ENTRY_POINTS, kernel.__name__, call)
        return notes

    return start

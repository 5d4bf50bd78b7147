"""Searches in a thread that is interrupted, or that flushes tiny numbers to zero."""

import contextlib
import ctypes
import platform
import struct
import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from adaptive_index.engine import Engine, Kind, Metric
from adaptive_index.engine.kernels.tuning import TUNING
from adaptive_index.hooks import ordering_source
from tests import oracle
from tests.engine.support import ANY_SIZE
from tests.flat.support import QUERIES, ROWS, assert_same, posix_only
from tests.interrupts import interrupted

KINDS = {"l2": Kind.L2, "ip": Kind.INNER_PRODUCT, "l1": Kind.L1}


def engine_for(rows, metric="l2"):
    """Return an engine that shares the smallest job among threads, and gives no query up."""
    tuning = TUNING.changed(thread_handover=1e-3, least_budget=1e18, **ANY_SIZE)
    return Engine(rows.shape[1], Metric(KINDS[metric]), ordering_source("adaptive"), auto_prepare=False, tuning=tuning)


@posix_only
@pytest.mark.parametrize("thread_count", [1, 2])
def test_ctrl_c_in_a_loop_of_small_searches_is_always_itself(thread_count):
    engine, batch = engine_for(ROWS), ROWS[:40]
    engine.prepare(ROWS, 1)

    def search_for_long():
        for _ in range(10_000):
            engine.search(ROWS, QUERIES[:1], 3, thread_count)
            engine.range_search(ROWS, QUERIES[:1], 1, thread_count)
            engine.search(ROWS, batch, 3, thread_count)

    limits = threadpool_info()
    for after in np.random.default_rng(0).uniform(3e-4, 3e-3, 300):
        interrupted(search_for_long, after)
    assert_same(engine.search(ROWS, batch, 3, thread_count), oracle.nearest(ROWS, batch, 3))
    assert threadpool_info() == limits


# Where the mode lies in glibc's fenv_t, and its bits for flushing results and inputs.
FLUSH_BITS = {"x86_64": (28, 0x8040), "aarch64": (0, 1 << 24)}.get(platform.machine())


def flushes():
    return sys.float_info.min / 2 == 0


@contextlib.contextmanager
def flushing_to_zero():
    libm, usual = ctypes.CDLL("libm.so.6"), ctypes.create_string_buffer(64)
    libm.fegetenv(usual)
    changed, (place, bits) = ctypes.create_string_buffer(usual.raw), FLUSH_BITS
    struct.pack_into("I", changed, place, struct.unpack_from("I", usual, place)[0] | bits)
    libm.fesetenv(changed)
    try:
        assert flushes()
        yield
        assert flushes()
    finally:
        libm.fesetenv(usual)


@pytest.mark.skipif(not FLUSH_BITS or platform.libc_ver()[0] != "glibc", reason="sets the mode through glibc")
@pytest.mark.parametrize("metric", KINDS)
@pytest.mark.parametrize("path", ["plain", "pruned", "pruned, prepared before"])
@pytest.mark.parametrize("offset", [1e-35, 0])
def test_flush_to_zero_changes_no_bit_and_is_left_on(request, metric, path, offset):
    rows = (offset + 1e-38 * ROWS.astype(np.float64)).astype(np.float32)
    queries, engine = rows[:70], engine_for(rows, metric)
    nearest = oracle.nearest(rows, queries, 5, metric)
    radius = nearest[0][0, -1]
    within = oracle.within(rows, queries[:2], radius, metric)
    request.getfixturevalue("new_pool")  # new threads inherit the mode
    if path == "pruned, prepared before":
        engine.prepare(rows, 1)
    with flushing_to_zero():
        if path == "pruned":
            engine.prepare(rows, 2)
        found = engine.search(rows, queries, 5, 2), engine.range_search(rows, queries[:2], radius, 1)
    assert_same(found[0], nearest)
    assert_same(found[1], within)

"""Whatever happens to an index, in whatever order, it answers as the oracle does on the rows that it should hold."""

import os
import pickle
import tempfile
from collections import Counter
from pathlib import Path

import faiss
import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import adaptive_index as ai
from adaptive_index import faiss as swap
from adaptive_index.engine import preparing
from tests import oracle
from tests.flat.support import (
    MAPPED,
    METRICS,
    QUERIES,
    ROWS,
    D,
    assert_exact,
    assert_same,
    expected_search,
    filled,
    forks,
    succeeds_in_a_fork,
    vectors,
    wait_until,
)

seeds = st.integers(0, 1000)


class IndexLife(RuleBasedStateMachine):
    pruned_searches = 0

    @initialize(metric=st.sampled_from(["l2", "ip"]), with_ids=st.booleans())
    def create(self, metric, with_ids):
        self.start(metric, with_ids)
        self.prepare()

    def start(self, metric, with_ids):
        self.folder = tempfile.TemporaryDirectory()
        self.metric, self.rows, self.ids = metric, ROWS[:0], np.empty(0, np.int64) if with_ids else None
        self.index = swap.index_factory(D, "IDMap2,Flat" if with_ids else "Flat", METRICS[metric])
        self.add(1500, 0, 1, False)

    def count(self, event):
        """Called as a rule starts."""

    def teardown(self):
        if hasattr(self, "folder"):
            self.folder.cleanup()

    @rule(count=st.sampled_from([0, 1, 33, 1100]), seed=seeds, scale=st.sampled_from([1, 1e-3, 50]), ties=st.booleans())
    def add(self, count, seed, scale, ties):
        self.count("add")
        rows = vectors(count, seed) * np.float32(scale)
        rows = rows.round() if ties else rows
        self.rows = np.vstack([self.rows, rows])
        if self.ids is None:
            self.index.add(rows)
        else:
            ids = np.random.default_rng(seed).integers(0, 10**12, count) + len(self.rows)
            self.ids = np.append(self.ids, ids)
            self.index.add_with_ids(rows, ids)

    @rule(share=st.sampled_from([0.002, 0.3, 0.95]), seed=seeds)
    def remove(self, share, seed):
        self.count("remove")
        ids = np.arange(len(self.rows)) if self.ids is None else self.ids
        chosen = ids[np.random.default_rng(seed).random(len(ids)) < share]
        kept = ~np.isin(ids, chosen)
        assert self.index.remove_ids(chosen) == (~kept).sum()
        self.rows, self.ids = self.rows[kept], None if self.ids is None else self.ids[kept]

    @rule(share=st.sampled_from([0.002, 0.3]), seed=seeds, scale=st.sampled_from([1, 50]))
    def update(self, share, seed, scale):
        self.count("update")
        ids = np.arange(len(self.rows)) if self.ids is None else self.ids
        _, places, counts = np.unique(ids, return_inverse=True, return_counts=True)
        chosen = (np.random.default_rng(seed).random(len(ids)) < share) & (counts[places] == 1)
        self.rows = self.rows.copy()
        self.rows[chosen] = vectors(chosen.sum(), seed + 1) * np.float32(scale)
        self.index.update_vectors(ids[chosen], self.rows[chosen])

    @rule()
    def reset(self):
        self.index.reset()
        self.rows, self.ids = self.rows[:0], None if self.ids is None else self.ids[:0]

    @rule()
    def prepare(self):
        self.index.prepare()

    @rule(flags=st.sampled_from([0, MAPPED]), prepare=st.booleans())
    def save_and_load(self, flags, prepare):
        self.count("save")
        path = Path(self.folder.name, "index")
        ai.write_index(self.index, path)
        self.index = ai.read_index(path, flags, prepare)

    @rule()
    def pickle_and_load(self):
        self.index = pickle.loads(pickle.dumps(self.index))

    @rule(seed=seeds, k=st.sampled_from([1, 7, 300]), module=st.sampled_from([swap, faiss]))
    def search_some_rows(self, seed, k, module):
        ids = np.arange(len(self.rows)) if self.ids is None else self.ids
        allowed = np.isin(ids, ids[np.random.default_rng(seed).random(len(ids)) < 0.5])
        params, queries = module.SearchParameters(sel=module.IDSelectorBatch(ids[allowed])), vectors(2, seed)
        expected = expected_search(self.rows, queries, k, self.metric, allowed, self.ids)
        assert_same(self.index.search(queries, k, params=params), expected)

    @invariant()
    def answers_as_the_oracle(self):
        assert_exact(self.index, self.rows, self.metric, self.ids, queries=np.vstack([QUERIES[:2], self.rows[-1:]]))
        IndexLife.pruned_searches += self.index.explain(QUERIES, 5).path == "pruned"


class Steps:
    """Holds builds in the background before each read of the rows, so that the rules fall between their reads."""

    def __init__(self):
        self.allowed, self.held = 0, None

    def wait_for_turn(self, build):
        self.held = build.stop
        wait_until(lambda: self.allowed > 0 or build.stop[0])
        if not build.stop[0]:
            self.held = None
            self.allowed -= 1

    def is_holding(self):
        held = self.held
        return held is not None and not held[0]

    def advance(self, preparer, reads):
        self.allowed = reads
        wait_until(lambda: not preparer._running() or (self.allowed == 0 and self.is_holding()))
        self.allowed = 0


class IndexLifeBesideBuilds(IndexLife):
    def __init__(self, steps, overlaps):
        super().__init__()
        self.steps, self.overlaps, self.has_forked = steps, overlaps, False

    def count(self, event):
        self.overlaps[event] += bool(self.preparer()._running())

    def preparer(self):
        return self.index._store.engine().preparer

    @initialize(metric=st.sampled_from(["l2", "ip", "l1"]), with_ids=st.booleans())
    def create(self, metric, with_ids):
        self.start(metric, with_ids)

    def teardown(self):
        if hasattr(self, "index"):
            self.index.auto_prepare = False
        super().teardown()

    @rule()
    def prepare(self):
        self.steps.allowed = 10**9
        self.index.prepare()
        self.steps.allowed = 0

    @rule(reads=st.sampled_from([1, 2, 100]))
    def let_the_build_go_on(self, reads):
        self.count("step")
        self.steps.advance(self.preparer(), reads)

    # A fork takes as long as thirty other steps.
    @precondition(lambda self: hasattr(os, "fork") and not self.has_forked)
    @rule()
    def fork(self):
        def in_child():
            self.remove(0.002, 0)
            self.prepare()
            self.answers_as_the_oracle()

        self.count("fork")
        self.has_forked = True
        assert succeeds_in_a_fork(in_child)

    @invariant()
    def no_build_has_failed(self):
        self.steps.advance(self.preparer(), 0)
        assert not self.preparer().failure


def run_machine(machine, examples):
    options = {"derandomize": True, "database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}
    run_state_machine_as_test(machine, settings=settings(max_examples=examples, stateful_step_count=15, **options))


def test_any_sequence_of_changes():
    run_machine(IndexLife, 30)
    assert IndexLife.pruned_searches > 50


@forks
@pytest.mark.usefixtures("eager")
def test_any_sequence_of_changes_saves_and_forks_beside_builds(monkeypatch):
    steps, overlaps, read = Steps(), Counter(), preparing._Build.read

    def held_read(build, wanted):
        if build.in_background:
            steps.wait_for_turn(build)
        return read(build, wanted)

    monkeypatch.setattr(preparing._Build, "read", held_read)
    run_machine(lambda: IndexLifeBesideBuilds(steps, overlaps), 40)
    assert min(overlaps[event] for event in ("add", "remove", "update", "save", "step")) >= 3
    assert overlaps["fork"] >= 3 or not hasattr(os, "fork")


def test_an_interrupt_half_way_through_a_removal_leaves_no_stale_layout(monkeypatch):
    index, nearest = filled(prepared=True), oracle.search(ROWS, QUERIES, 1)[1].ravel()

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(type(index._store.scan().preparer), "remove", interrupt)
    with pytest.raises(KeyboardInterrupt):
        index.remove_ids(nearest)
    assert_exact(index, np.delete(ROWS, nearest, axis=0))

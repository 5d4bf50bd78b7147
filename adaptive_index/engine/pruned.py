"""The pruned scan. Within a round each block is visited by all its queries in a row, so that it stays in cache."""

import numpy as np

from . import simd
from .bounds import enter
from .collecting import READ, VERIFIED, Collector
from .compiling import kernel, step
from .layout import Layout
from .probing import Probes
from .racing import PARTY, VISITOR, WAITING, Scratch, race_alone, race_together
from .routing import NOT_STARTED, PROGRESS, Routes, Share, plan_round
from .scoring import Problem
from .simd import LANES
from .verifying import WAITING_ROOM, settle, verify_finishers

_ROUND_GROWTH = 5


@kernel
def scan(problem: Problem, layout: Layout, probes: Probes, share: Share, collector: Collector) -> None:
    """Offer the collector each row of the share that can be in an answer, unless the query is given up."""
    queries, padded_blocks, bands = len(probes.points), layout.measures.shape[1], layout.bands.shape[1]
    tiles = 0
    for number in range(len(layout.blocks)):
        tiles = max(tiles, layout.blocks[number].tiles)
    slots = (tiles | 1) * LANES  # off a power of two
    codes, sums = np.empty((PARTY, bands * LANES), np.int8), np.empty(PARTY * slots + LANES, np.int32)
    aligned = (-np.int64(sums.ctypes.data) & 63) // 4
    scratch = Scratch(
        visitors=np.empty(PARTY, VISITOR),
        codes=codes,
        words=codes.view(np.int32),
        constants=np.empty((PARTY, bands * LANES), np.float32),
        sums=sums[aligned : aligned + PARTY * slots].reshape((PARTY, slots)),
        votes=np.empty(bands, np.int32),
        lanes=np.empty(tiles + 64, np.uint16),
        masks=np.empty(tiles // 64 + 1, np.int64),
        live=np.empty(tiles, np.int32),
        finalists=np.empty(tiles * LANES, np.int64),
        waiting=np.empty((WAITING_ROOM, queries), WAITING),
        waiting_counts=np.empty(queries, np.int64),
        settled=np.empty(WAITING_ROOM, np.int64),
    )
    nearness = np.empty(padded_blocks, np.float32)
    routes = Routes(
        nearness=nearness,
        keys=nearness.view(np.int32),
        wanted=np.empty((padded_blocks // LANES, queries), np.uint16),
        present=np.empty(queries, np.int32),
        progress=np.empty(queries, PROGRESS),
    )
    for query in range(queries):
        progress = routes.progress[query]
        progress.done, progress.visited, progress.verified = NOT_STARTED, 0, 0
        scratch.waiting_counts[query] = 0
        if np.isnan(probes.lengths[query]):
            share.given_up[query] = True
    quota = 1 if collector.scores.shape[1] else padded_blocks  # a radius needs no tightening
    while plan_round(problem, layout, probes, share, collector, routes, scratch.waiting_counts, quota):
        _play_round(problem, layout, probes, share, collector, routes, scratch, quota == 1)
        quota *= _ROUND_GROWTH
    for query in range(queries):
        if not (share.given_up[query] or collector.stop[0]):
            settle(problem, layout, probes, query, collector, scratch)


@step
def _play_round(
    problem: Problem,
    layout: Layout,
    probes: Probes,
    share: Share,
    collector: Collector,
    routes: Routes,
    scratch: Scratch,
    first: bool,
) -> None:
    for group in range(len(routes.wanted)):
        wanted, present, blocks = routes.wanted[group], 0, 0
        for query in range(len(wanted)):
            routes.present[present] = query
            present += wanted[query] != 0
            blocks |= wanted[query]
        while blocks and not collector.stop[0]:
            bit = simd.lowest_bit(blocks)
            blocks &= blocks - 1
            number, party = group * LANES + bit, 0
            for position in range(present):
                query = routes.present[position]
                if wanted[query] >> bit & 1 and not share.given_up[query]:
                    routes.progress[query].visited += 1
                    scratch.visitors[party].query = query
                    party += enter(problem, layout, probes, number, party, collector.worst[query], scratch)
                if party == PARTY or position == present - 1:
                    _visit(problem, layout, probes, share, collector, routes, scratch, first, number, party)
                    party = 0


@step
def _visit(
    problem: Problem,
    layout: Layout,
    probes: Probes,
    share: Share,
    collector: Collector,
    routes: Routes,
    scratch: Scratch,
    first: bool,
    number: int,
    party: int,
) -> None:
    """Race a party through a block and verify its finishers, while that is sooner than the plain scan would be."""
    vote, read_together = race_together(layout, number, probes, scratch) if party == PARTY else (-1, 0)
    for member in range(party):
        query = scratch.visitors[member].query
        live, read_alone = race_alone(layout, number, probes.orders[query], member, vote, scratch)
        collector.counters[READ] += read_together + read_alone
        if live == 0:
            continue
        before, progress = collector.counters[VERIFIED], routes.progress[query]
        # The first blocks, being nearest and met with a loose threshold, hold far more than their share of finishers.
        share_due = np.sqrt(np.sqrt(progress.visited / progress.blocks))
        spent = progress.verified + 2 / 3 * scratch.waiting_counts[query]
        affordable = 8 * collector.scores.shape[1] + share.budget * share_due - spent
        finished = verify_finishers(problem, layout, probes, number, member, affordable, collector, scratch)
        verified = collector.counters[VERIFIED] - before
        progress.verified += verified
        if first and not finished:
            progress.done = NOT_STARTED  # its threshold may rule out most blocks, and so make this one affordable
        elif not first and (not finished or verified > affordable):
            share.given_up[query] = True

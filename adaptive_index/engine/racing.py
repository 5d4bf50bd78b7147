"""The inner loops of the pruned scan: add bands to a block's sums, and abandon the tiles that fall behind.

Invariant: a band adds a whole number that is at most the half squared distance between the codes in it. So a sum
over any bands, plus the visitor's constant, is a lower bound, and a tile is dropped only if all 16 exceed the limit.
"""

from typing import NamedTuple

import numpy as np

from . import simd
from .compiling import step
from .layout import TILE_WORDS, Layout
from .probing import PLACE_STRIDE, Probes
from .selecting import HIGHEST_KEY
from .simd import LANES, Lanes

PARTY = 4  # queries that share each load while most tiles are still live

VISITOR = np.dtype(
    [
        ("query", np.int64),
        ("limit", np.int64),
        ("constant", np.int64),  # the part of the bands so far that is the same for all rows; the sums lack it
        ("outside", np.float64),  # squared distance that clipping the query hides from the sums
        ("error", np.float64),  # how far coding can have moved row and query apart
    ]
)
WAITING = np.dtype([("block", np.int32), ("slot", np.int32), ("radius", np.float64)])


class Scratch(NamedTuple):
    """One thread's working memory. The first five hold one entry for each member of a party."""

    visitors: np.ndarray
    codes: np.ndarray  # the query's codes in the block's frame, negated, as int8
    words: np.ndarray  # the same memory as int32
    constants: np.ndarray  # per column, twice its part of the constant
    sums: np.ndarray  # per slot
    votes: np.ndarray  # per band: the party's places, added up
    lanes: np.ndarray  # per tile, a bit for each row within the limit
    masks: np.ndarray  # a bit for each tile that is still in the race
    live: np.ndarray  # the tiles that finished it
    finalists: np.ndarray  # the rows of those tiles that are about to be verified
    waiting: np.ndarray  # (room, queries) WAITING records: rows whose verifying is put off
    waiting_counts: np.ndarray
    settled: np.ndarray  # the waiting rows that are about to be verified after all


@step
def _band_of(layout: Layout, number: int, band: int) -> tuple[np.ndarray, np.ndarray, int, int]:
    """Return the codes, half squares and weight of a block's band, and how many of its columns are real."""
    block = layout.blocks[number]
    first = block.first_tile * layout.bands.shape[1] + band * block.tiles
    width = min(LANES, len(layout.columns) - band * LANES)
    return (
        layout.codes[first * TILE_WORDS :],
        layout.half_squares[first * LANES :],
        layout.bands[number, band].weight,
        width,
    )


@step
def _load_tile(codes: np.ndarray, half_squares: np.ndarray, tile: int, recompute: bool) -> tuple[Lanes, ...]:
    """Return a tile's four lines of codes, and its half squares, which are the same whether stored or recomputed."""
    word = tile * TILE_WORDS
    a, b = simd.load(codes, word), simd.load(codes, word + LANES)
    c, d = simd.load(codes, word + 2 * LANES), simd.load(codes, word + 3 * LANES)
    if recompute:
        return a, b, c, d, simd.half_squares(a, b, c, d)
    return a, b, c, d, simd.convert(simd.load(half_squares, tile * LANES), np.int32)


@step
def _query_words(scratch: Scratch, member: int, band: int) -> tuple[int, ...]:
    words = scratch.words[member, 4 * band :]
    return words[0], words[1], words[2], words[3]


@step
def _constant(scratch: Scratch, member: int, band: int, weight: int) -> int:
    """Return half the query's squared length in the band, corrected for the bias on the rows' codes."""
    return (int(simd.total(simd.load(scratch.constants[member], band * LANES))) >> 1) * weight


@step
def _add_band(
    before: np.ndarray, sums: np.ndarray, tile: int, lines: tuple[Lanes, ...], words: tuple[int, ...], weight: int
) -> Lanes:
    terms = simd.add_byte_products(lines[4], lines[0], words[0])
    terms = simd.add_byte_products(terms, lines[1], words[1])
    terms = simd.add_byte_products(terms, lines[2], words[2])
    terms = simd.add_byte_products(terms, lines[3], words[3])
    tile_sums = simd.add_weighted(simd.load(before, tile * LANES), terms, weight)
    simd.store(sums, tile * LANES, tile_sums)
    return tile_sums


@step
def race_together(layout: Layout, number: int, probes: Probes, scratch: Scratch) -> tuple[int, int]:
    """Add bands to every tile for a full party, in the order that suits it best, while many tiles stay live.

    Return the vote of the last band read, and how many coordinates each member has read.
    """
    tiles, visitors, votes = layout.blocks[number].tiles, scratch.visitors, scratch.votes
    for band in range(layout.bands.shape[1]):
        votes[band] = 0
    for member in range(PARTY):
        places = probes.places[visitors[member].query]
        for band in range(len(places)):
            votes[band] += places[band]
    sums, lifts = scratch.sums, layout.lifts[layout.blocks[number].first_lift :]
    vote, read = -1, 0
    for taken in range(layout.bands.shape[1]):
        lowest = HIGHEST_KEY
        for band in range(layout.bands.shape[1]):
            lowest = min(lowest, votes[band] if votes[band] > vote else HIGHEST_KEY)
        vote, band = lowest, lowest % PLACE_STRIDE // PARTY
        codes, half_squares, weight, width = _band_of(layout, number, band)
        a, b = _query_words(scratch, 0, band), _query_words(scratch, 1, band)
        c, d = _query_words(scratch, 2, band), _query_words(scratch, 3, band)
        for tile in range(tiles):
            lines = _load_tile(codes, half_squares, tile, False)
            _add_band(sums[0] if taken else lifts, sums[0], tile, lines, a, weight)
            _add_band(sums[1] if taken else lifts, sums[1], tile, lines, b, weight)
            _add_band(sums[2] if taken else lifts, sums[2], tile, lines, c, weight)
            _add_band(sums[3] if taken else lifts, sums[3], tile, lines, d, weight)
        read, live = read + layout.blocks[number].rows * width, 0
        for member in range(PARTY):
            visitor = visitors[member]
            visitor.constant += _constant(scratch, member, band, weight)
            for eighth in range(8):  # a sample is enough to tell when to part
                tile_sums = simd.load(sums[member], (tiles * (2 * eighth + 1) >> 4) * LANES)
                live += simd.not_above(tile_sums, visitor.limit - visitor.constant) != 0
        if 3 * live < 8 * PARTY:
            break
    return vote, read


@step
def race_alone(
    layout: Layout, number: int, order: np.ndarray, member: int, last_vote: int, scratch: Scratch
) -> tuple[int, int]:
    """Add the remaining bands for one member, in its own order and to live tiles only.

    Return how many tiles last to the end, which `scratch.masks` marks, and how many coordinates were read.
    """
    tiles, visitor, sums = layout.blocks[number].tiles, scratch.visitors[member], scratch.sums[member]
    limit, masks = visitor.limit - visitor.constant, scratch.masks[: (tiles + 63) >> 6]
    before = sums if last_vote >= 0 else layout.lifts[layout.blocks[number].first_lift :]
    cold = last_vote < 0  # with no party, the block is unlikely to be in cache
    recompute = cold and simd.HAS_BYTE_PRODUCTS  # sooner than waiting for one more line
    live, read = _mark_live(before, tiles, limit, masks, scratch.lanes), 0
    for place in range(len(order)):
        band = order[place]
        if live == 0:
            break
        if last_vote >= 0 and scratch.votes[band] <= last_vote:
            continue  # the party has read it
        codes, half_squares, weight, width = _band_of(layout, number, band)
        next_codes, next_squares, _, _ = _band_of(layout, number, order[min(place + 1, len(order) - 1)])
        words = _query_words(scratch, member, band)
        limit -= _constant(scratch, member, band, weight)
        read, live = read + min(live * LANES, layout.blocks[number].rows) * width, 0
        # The live tiles are bits in a register: a list would make each load wait for the stores before it.
        for i in range(len(masks)):
            waiting, kept = masks[i], 0
            while waiting:
                bit = simd.lowest_bit(waiting)
                waiting &= waiting - 1
                tile = 64 * i + bit
                lines = _load_tile(codes, half_squares, tile, recompute)
                tile_sums = _add_band(before, sums, tile, lines, words, weight)
                alive = np.int64(simd.not_above(tile_sums, limit) != 0)
                kept |= alive << bit
                if cold:  # a dead tile fetches tile 0, which spares a branch
                    for line in range(4):
                        simd.prefetch(next_codes, alive * tile * TILE_WORDS + line * LANES)
                    if not recompute:
                        simd.prefetch(next_squares, alive * tile * LANES)
            masks[i] = kept
            live += simd.bit_count(kept)
        before = sums
    visitor.constant = visitor.limit - limit
    return live, read


@step
def _mark_live(sums: np.ndarray, tiles: int, limit: int, masks: np.ndarray, lanes: np.ndarray) -> int:
    """Set a bit for each tile that has a row within the limit, and count them."""
    for tile in range(tiles):
        lanes[tile] = simd.not_above(simd.load(sums, tile * LANES), limit)
    live = 0
    for i in range(len(masks)):
        dead = 0
        for part in range(4):
            dead |= simd.not_above(simd.convert(simd.load(lanes, 64 * i + part * LANES), np.int32), 0) << part * LANES
        masks[i] = ~dead if tiles - 64 * i >= 64 else ~dead & ((1 << (tiles & 63)) - 1)
        live += simd.bit_count(masks[i])
    return live

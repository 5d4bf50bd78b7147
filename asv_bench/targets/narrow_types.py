"""Rows of 16 and 8 bits, prepared: their memory, and their speed beside our float32 index and faiss's quantizer.

For the byte types, a set that is not made of bytes is stretched over their range. The exit status is 1 if an answer
differs from that of the float32 index.
"""

import sys
from functools import partial

import faiss
import numpy as np
from common import MODES, PEER_QUERIES, K, filled, measuring, parser, per_query, share_of, show, show_ratio

import adaptive_index as ai
from adaptive_index.flat.stored_types import NARROW
from adaptive_index.harness.machine import resident_bytes

TYPES = {stored.name: stored for stored in NARROW}
MOST_MEMORY = {2: 0.9, 1: 0.65}  # of the float32 vectors' size, by the bytes of a value
LEAST_SPEED = 0.85  # of our float32 index's


def within_range(stored, base, queries):
    if stored.dtype.itemsize > 1:
        return base, queries
    low, high = base.min(), base.max()
    is_bytes = low >= 0 and high <= 255 and np.array_equal(base, np.rint(base))
    low, step = (0, 1) if is_bytes else (low, (high - low) / 255)
    return (np.rint((vectors - low) / step) + stored.lowest for vectors in (base, queries))


def measure(name, stored, base, queries, repeats):
    """Print the figures of one set and type, and return whether the answers are the same."""
    label, d = f"{name}, {stored.name}", base.shape[1]
    theirs = filled(faiss.IndexScalarQuantizer(d, stored.qtype), base)
    full = filled(ai.AdaptiveFlatIndex(d), theirs.reconstruct_n())
    before = resident_bytes()
    narrow = filled(ai.AdaptiveFlatIndex(d, dtype=stored.name), base)
    held = (resident_bytes() - before) / base.nbytes
    show(f"{label}: bytes held / the float32 vectors'", held, MOST_MEMORY[stored.dtype.itemsize], at_most=True)
    all_same = True
    for mode, size in MODES.items():
        some = share_of(narrow, queries, size)
        same = all(map(np.array_equal, narrow.search(some[:size], K), full.search(some[:size], K)))
        # faiss's quantizer takes a batch one query after another, so a few queries time it as well as all would.
        shares = {theirs: queries[:PEER_QUERIES], full: some, narrow: some}
        calls = [(partial(index.search, k=K), share, size) for index, share in shares.items()]
        their_time, full_time, our_time = per_query(calls, repeats)
        note = "" if same else "; THE ANSWERS DIFFER"
        show_ratio(f"{label}: {mode}, our float32 / ours", (full_time, our_time), LEAST_SPEED, note)
        show_ratio(f"{label}: {mode}, faiss's quantizer / ours", (their_time, our_time))
        all_same &= same
    return all_same


def main():
    with measuring(parser(__doc__, TYPES, sets=("minilm", "sift"))) as options:
        agreed = [
            measure(name, stored, *within_range(stored, base, queries), options.repeats)
            for name, base, queries in options.each_set()
            for stored in map(TYPES.get, options.only)
        ]
    sys.exit(0 if all(agreed) else 1)


if __name__ == "__main__":
    main()

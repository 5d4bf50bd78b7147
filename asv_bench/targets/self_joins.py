"""A prepared index against its own rows: the time of the plain call / that of the self-join, on one thread."""

from functools import partial

import numpy as np
from common import BATCH, filled, measuring, median_seconds, parser, show_ratio

import adaptive_index as ai

ROWS, NEIGHBOURS = 40_000, 15
SEARCH_SELF_TARGET, PAIRS_TARGET = 1.3, 1.6


def neighbours(name, index, rows, repeats):
    calls = [partial(index.search, rows, NEIGHBOURS + 1), partial(index.search_self, NEIGHBOURS)]
    label = f"{name}: search(x, {NEIGHBOURS + 1}) / search_self({NEIGHBOURS})"
    show_ratio(label, median_seconds(calls, repeats), SEARCH_SELF_TARGET)


def pairs(name, index, rows, repeats):
    """The radius is the median distance to the last of a row's neighbours."""
    radius = float(np.median(index.search(rows[:: 1 + len(rows) // BATCH], NEIGHBOURS + 1)[0][:, -1]))
    calls = [partial(index.range_search, rows, radius), partial(index.pairs, radius), partial(index.duplicates, radius)]
    plain, all_pairs, duplicates = median_seconds(calls, repeats)
    show_ratio(f"{name}: range_search / pairs", (plain, all_pairs), PAIRS_TARGET)
    show_ratio(f"{name}: range_search / duplicates", (plain, duplicates))


def main():
    parts = {part.__name__: part for part in (neighbours, pairs)}
    with measuring(parser(__doc__, parts, sets=("minilm", "sift"))) as options:
        for name, base, _ in options.each_set():
            rows = base[:ROWS]
            index = filled(ai.AdaptiveFlatIndex(rows.shape[1]), rows)
            for part in options.only:
                parts[part](name, index, rows, options.repeats)


if __name__ == "__main__":
    main()

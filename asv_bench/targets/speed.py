"""The headline: faiss flat time / ours, prepared, k = 10, one thread, with faiss Panorama beside."""

from functools import partial
from pathlib import Path

import numpy as np
from common import (
    LEAST_GAIN,
    MODES,
    OUR_QUERIES,
    K,
    filled,
    measuring,
    parser,
    per_query,
    share_of,
    show,
    show_ratio,
    unprepared,
)

import adaptive_index as ai
from adaptive_index.harness.chart import blank_figure
from adaptive_index.harness.timing import seconds

TITLES = {"alone": "One query at a time", "batch": "1000 queries in one call"}
PANORAMA_QUERIES = 20  # it takes a batch one query after another, so these time it as well as all would


def measure(name, base, queries, repeats):
    """Print one set's figures, and return its ratios to faiss flat by mode: ours, and Panorama's."""
    flat, panorama = (filled(ai.make_index(peer, base.shape[1]), base) for peer in ("faiss-flat", "faiss-panorama"))
    ours = unprepared(base)
    preparing = seconds(ours.prepare)
    ratios, faiss_times = {}, {}
    for mode, size in MODES.items():
        shares = {index: share_of(index, queries, size) for index in (flat, ours)}
        shares[panorama] = queries[:PANORAMA_QUERIES]
        calls = [(partial(index.search, k=K), some, size) for index, some in shares.items()]
        faiss_times[mode], our_time, panorama_time = per_query(calls, repeats)
        ratios[mode] = (
            show_ratio(f"{name}: {mode}", (faiss_times[mode], our_time), LEAST_GAIN[mode]),
            show_ratio(f"{name}: {mode}, Panorama", (faiss_times[mode], panorama_time)),
        )
    alone, batch = [ours.explain(query[None], K) for query in queries[:OUR_QUERIES]], ours.explain(queries, K)
    show(f"{name}: % of coordinates read, alone", 100 * np.mean([work.fraction_read for work in alone]))
    show(f"{name}: % of coordinates read, batch", 100 * batch.fraction_read)
    show(f"{name}: rows verified per query, batch", batch.rows_verified / len(queries))
    faiss_batch = faiss_times["batch"] * len(queries)
    show(f"{name}: prepare / faiss's batch", preparing / faiss_batch, 1, f"{preparing:.2f} s", at_most=True)
    return ratios


def draw(results, figure):
    figure.set_size_inches(9, 1 + 0.45 * len(results))
    places = np.arange(len(results))
    for axes, mode in zip(figure.subplots(1, 2, sharey=True), MODES, strict=True):
        for side, (label, colour) in enumerate([("adaptive-index", "#1f6fb2"), ("faiss Panorama", "#b0b0b0")]):
            ratios = [by_mode[mode][side] for by_mode in results.values()]
            axes.bar_label(axes.barh(places + 0.4 * side - 0.2, ratios, 0.38, label=label, color=colour), fmt=" %.1f")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=TITLES[mode], xlabel="times as fast as faiss IndexFlatL2", xmargin=0.12)
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_yticks(places, list(results))
    axes.invert_yaxis()
    axes.legend(loc="lower right", frameon=False)


def main():
    arguments = parser(__doc__, repeats=5)
    arguments.add_argument("--chart", type=Path, metavar="FILE", help="draw this run as the README's chart")
    with measuring(arguments) as options:
        figure = blank_figure(options.chart) if options.chart else None
        results = {name: measure(name, base, queries, options.repeats) for name, base, queries in options.each_set()}
    if figure:
        draw(results, figure)
        figure.savefig(options.chart, dpi=110)


if __name__ == "__main__":
    main()

"""The headline: faiss flat time / ours on the four sets, prepared, k = 10, one thread, with faiss Panorama beside."""

from functools import partial
from statistics import median

import numpy as np
from common import PEER_QUERIES, K, compile_kernels, filled, load, pair, parser, per_query, show, show_ratio

import adaptive_index as ai
from adaptive_index.harness.timing import held_to, interleaved, seconds

TARGETS = {
    "one query at a time": (1, {"fashion": 60, "sift": 20, "minilm": 12, "gauss": 3.5}),
    "1000 queries in one call": (1000, {"fashion": 12, "sift": 8, "minilm": 5, "gauss": 2.2}),
}


def prepare_seconds(base):
    index = ai.AdaptiveFlatIndex(base.shape[1])
    index.add(base)
    return seconds(index.prepare)


def measure(name, base, queries, repeats):
    """Print one set's figures, and return its ratios to faiss flat by mode: ours, and Panorama's."""
    flat, ours = pair(base)
    panorama = filled(ai.make_index("faiss-panorama", base.shape[1]), base)
    ratios = {}
    for mode, (size, targets) in TARGETS.items():
        # Panorama takes a batch one query after another, so a tenth of the queries times it as well.
        counts = {flat: max(size, PEER_QUERIES), ours: len(queries), panorama: len(queries) // 10}
        calls = [(partial(index.search, k=K), queries[:count], size) for index, count in counts.items()]
        theirs, our_time, panorama_time = per_query(calls, repeats)
        ratios[mode] = show_ratio(f"{name}: {mode}", (theirs, our_time), targets[name]), theirs / panorama_time
        show(f"{name}: {mode}, Panorama", theirs / panorama_time)
    work = ours.explain(queries, K)
    show(f"{name}: % of coordinates read in the batch", 100 * work.fraction_read)
    show(f"{name}: % read one at a time", 100 * np.mean([ours.explain(q[None], K).fraction_read for q in queries]))
    show(f"{name}: rows verified per query", work.rows_verified / len(queries))
    batch = median(interleaved({"faiss": partial(flat.search, queries, K)}, 3)["faiss"])
    preparing = median(prepare_seconds(base) for _ in range(3))
    show(f"{name}: prepare / faiss's 1000 queries", preparing / batch, 1, f"{preparing:.2f} s", at_most=True)
    return ratios


def draw(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 2.8), layout="constrained")
    places = np.arange(len(results))
    for axes, mode in zip(figure.subplots(1, 2, sharey=True), TARGETS, strict=True):
        for side, (label, colour) in enumerate([("adaptive-index", "#1f6fb2"), ("faiss Panorama", "#b0b0b0")]):
            ratios = [by_mode[mode][side] for by_mode in results.values()]
            axes.bar_label(axes.barh(places + 0.4 * side - 0.2, ratios, 0.38, label=label, color=colour), fmt=" %.1f")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=mode.capitalize(), xlabel="times as fast as faiss IndexFlatL2", xmargin=0.12)
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_yticks(places, list(results))
    axes.invert_yaxis()
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=110)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--chart", help="write the README's chart to this file")
    options = arguments.parse_args()
    compile_kernels()
    with held_to(1):
        results = {name: measure(name, *load(options.folder, name), options.repeats) for name in options.sets}
    if options.chart:
        draw(results, options.chart)


if __name__ == "__main__":
    main()

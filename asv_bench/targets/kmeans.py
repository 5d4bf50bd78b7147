"""k-means and IVF building, as whole calls: faiss's time / ours, on one thread."""

from functools import partial
from itertools import product
from math import inf

import faiss
import numpy as np
from common import K, measuring, median_seconds, parser, show, show_ratio

import adaptive_index.faiss as swap
from adaptive_index.harness import datasets
from adaptive_index.harness.timing import held_to

# The centroids and the target.
USUAL = {"fashion": (256, 5), "sift": (1024, 4), "minilm": (1024, 3), "e5": (512, 2.2)}
SHAPE_ROWS, LEAST_GAIN = 30_000, 0.8


def race(label, jobs, repeats, target):
    """Return what each job returns. The first is faiss's, and the last ours."""
    results = {}
    calls = [lambda number=number, job=job: results.update({number: job()}) for number, job in enumerate(jobs)]
    times = median_seconds(calls, repeats)
    show_ratio(label, (times[0], times[-1]), target)
    return times, [*results.values()]


def trained(kind, rows, k, **settings):
    kmeans = kind(rows.shape[1], k, min_points_per_centroid=1, **settings)
    kmeans.train(rows)
    return kmeans


def objective(kmeans, rows):
    return float(swap.knn(rows, kmeans.centroids, 1)[0].sum(dtype=np.float64))


def on_threads(count, job):
    with held_to(count):
        job()


def usual(options):
    for name, base, _ in options.each_set():
        k, target = USUAL.get(name, (options.count(1024, 20), None))
        kinds = [getattr(faiss, each) for each in ("Kmeans", "SuperKmeans") if hasattr(faiss, each)]
        jobs = [partial(trained, kind, base, k) for kind in (*kinds, swap.Kmeans)]
        times, results = race(f"{name}: {k} centroids", jobs, options.repeats, target)
        theirs, *others, ours = (objective(each, base) for each in results)
        show(f"{name}: our objective's distance from faiss's, in %", 100 * abs(ours / theirs - 1), 0.1, at_most=True)
        for other in others:
            show_ratio(f"{name}: faiss.SuperKmeans", times[:2], note=f"; objective {other / theirs - 1:+.2%}")
        calls = [partial(on_threads, count, jobs[-1]) for count in (1, 2)]
        show_ratio(f"{name}: our 1 thread / our 2", median_seconds(calls, options.repeats), 1.7)


def built(module, base, lists):
    index = module.index_factory(base.shape[1], f"IVF{lists},Flat")
    index.train(base)
    index.add(base)
    index.nprobe = 16
    return index


def ivf(options):
    for name, base, queries in options.each_set():
        lists = options.count(1024, 20)
        jobs, target = [partial(built, module, base, lists) for module in (faiss, swap)], 1.7 * (name == "minilm")
        indexes = race(f"{name}: training and filling IVF{lists},Flat", jobs, options.repeats, target or None)[1]
        truth = swap.knn(queries, base, K)[1]
        theirs, ours = ((index.search(queries, K)[1][:, None] == truth[..., None]).sum() for index in indexes)
        show(f"{name}: our recall / faiss's", ours / theirs, 0.99, f"{ours / truth.size:.3f}")


def shapes(options):
    """On generated rows. Early stopping is off, since rounding decides when it happens."""
    sizes = product(("clusters", "gauss"), (2, 8, 32, 128, 768), (8, 64, 1024))
    for data, d, k in [("gauss", 2, 8)] if options.tiny else sizes:
        rows = datasets.load(data, options.count(SHAPE_ROWS), d, 1)[0]
        settings = {"early_stop_threshold": -inf} if hasattr(faiss.ClusteringParameters, "early_stop_threshold") else {}
        jobs = [partial(trained, module.Kmeans, rows, k, **settings) for module in (faiss, swap)]
        race(f"{data}: {len(rows):,} x {d}, {k} centroids", jobs, options.repeats, LEAST_GAIN)


def main():
    parts = {part.__name__: part for part in (usual, ivf, shapes)}
    with measuring(parser(__doc__, parts, sets=tuple(USUAL))) as options:
        faiss.cvar.distance_compute_blas_threshold = 0  # or else faiss is slow on small samples
        for name in options.only:
            parts[name](options)


if __name__ == "__main__":
    main()

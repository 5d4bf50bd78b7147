"""`Kmeans.train` and the building of an IVF index, beside faiss's."""

from functools import partial

from .cases import SMALLEST, Axis, Case, faiss, larger_sets, ours, ratio_of_times, setup_cache  # noqa: F401  (asv looks for setup_cache in the module)

CENTROIDS = {"fashion.npz": 256, "sift.npz": 1024, "minilm.npz": 1024, "e5.npz": 512}
USUAL_CENTROIDS = 16 if SMALLEST else 256


def kmeans(module, rows, k):
    module.Kmeans(rows.shape[1], k).train(rows)


def ivf(module, rows, k):
    index = module.index_factory(rows.shape[1], f"IVF{k},Flat")
    index.train(rows)
    index.add(rows)


class Clustering:
    version, rounds, timeout = Axis.version, Axis.rounds, Axis.timeout
    param_names, params = ("job", "data"), (["kmeans", "ivf"], ["clusters", *larger_sets()])
    number, repeat, warmup_time = 1, (1, 5, 2.0), 0

    def setup(self, job, data):
        ours("clustering")  # before 0.4 the swap gave faiss's own classes
        case = Case(data=data)
        case.hold_threads()
        work = partial(
            {"kmeans": kmeans, "ivf": ivf}[job], rows=case.vectors()[0], k=CENTROIDS.get(data, USUAL_CENTROIDS)
        )
        self.run, self.theirs = partial(work, ours("faiss")), partial(work, faiss)

    def time_job(self, *_):
        self.run()

    def track_time_over_faiss(self, *_):
        return ratio_of_times(self.run, self.theirs, turns=3)

    track_time_over_faiss.unit = "ratio"

"""What it costs to answer 128 queries from a built index, and how good the answers are."""

from dataclasses import replace
from functools import partial
from statistics import median

from asv_runner.benchmarks.mark import SkipNotImplemented

from .cases import SMALLEST, Axis, Oracle, interleaved, setup_cache  # noqa: F401  (asv looks for setup_cache in the module)


class _Search(Axis):
    repeat = (5, 30, 0.25)
    warmup_time = 0

    def warm_up(self):
        self.index, self.batches = self.case.build(), self.case.batches()
        self.index.search(self.batches[0], self.case.k)

    def time_search(self, *_):
        self.search(self.index)

    def search(self, index):
        for batch in self.batches:
            index.search(batch, self.case.k)

    def track_time_over_faiss(self, *_):
        """The two take turns, so that a busy spell slows both. Ours over faiss's, since asv takes lower for better."""
        if self.case.backend == "faiss-flat":
            raise SkipNotImplemented("it is the baseline")
        baseline = replace(self.case, backend="faiss-flat").build()
        baseline.search(self.batches[0], self.case.k)
        jobs = {"ours": partial(self.search, self.index), "faiss": partial(self.search, baseline)}
        times = interleaved(jobs, 1 if SMALLEST else 7)
        return median(ours / theirs for ours, theirs in zip(times["ours"], times["faiss"], strict=True))

    track_time_over_faiss.unit = "ratio"

    def peakmem_build_and_search(self, *_):
        self.time_search()

    def track_coordinates_read(self, *_):
        if not hasattr(self.index, "explain"):
            raise SkipNotImplemented("it does not count what it reads")
        shares = [self.index.explain(batch, self.case.k).fraction_read for batch in self.batches]
        return 100 * sum(shares) / len(shares)

    track_coordinates_read.unit = "percent"

    def track_missed_neighbours(self, *_):
        """Misses and not recall, because asv takes lower for better."""
        oracle = Oracle(*self.case.vectors(), self.case.k, inner_product=self.case.metric == "INNER_PRODUCT")
        return oracle.missed([ids for batch in self.batches for ids in self.index.search(batch, self.case.k)[1]])

    track_missed_neighbours.unit = "neighbours"


class Backend(_Search, axis="backend"): ...


class Ordering(_Search, axis="ordering"): ...


class Data(_Search, axis="data"): ...


class Rows(_Search, axis="n"): ...


class Columns(_Search, axis="d"): ...


class Neighbours(_Search, axis="k"): ...


class Batch(_Search, axis="batch"): ...


class Threads(_Search, axis="threads"): ...


class Metric(_Search, axis="metric"): ...


class Unprepared(_Search, axis="prepared"): ...

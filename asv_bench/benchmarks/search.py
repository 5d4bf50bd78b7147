"""What it costs to answer 128 queries from a built index, and how good the answers are."""

from dataclasses import replace
from functools import partial
from statistics import fmean

from asv_runner.benchmarks.mark import SkipNotImplemented

from .cases import Axis, Oracle, ratio_of_times, setup_cache  # noqa: F401  (asv looks for setup_cache in the module)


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
        if self.case.backend == "faiss-flat":
            raise SkipNotImplemented("it is the baseline")
        baseline = replace(self.case, backend="faiss-flat").build()
        baseline.search(self.batches[0], self.case.k)
        return ratio_of_times(partial(self.search, self.index), partial(self.search, baseline))

    track_time_over_faiss.unit = "ratio"

    def peakmem_build_and_search(self, *_):
        self.time_search()

    def track_coordinates_read(self, *_):
        return self.percent_read(self.batches)

    track_coordinates_read.unit = "percent"

    def percent_read(self, batches):
        if not hasattr(self.index, "explain"):
            raise SkipNotImplemented("it does not count what it reads")
        return 100 * fmean(self.index.explain(batch, self.case.k).fraction_read for batch in batches)

    def track_missed_neighbours(self, *_):
        """Misses and not recall, because asv takes lower for better."""
        oracle = Oracle(*self.case.vectors(), self.case.k, inner_product=self.case.metric == "INNER_PRODUCT")
        return oracle.missed([ids for batch in self.batches for ids in self.index.search(batch, self.case.k)[1]])

    track_missed_neighbours.unit = "neighbours"


class Backend(_Search, axis="backend"): ...


class Ordering(_Search, axis="ordering"):
    def track_single_fraction_read(self, *_):
        """A batch shares one order, so an ordering shows its worth in lone queries."""
        return self.percent_read(replace(self.case, batch=1).batches())

    track_single_fraction_read.unit = "percent"


class Data(_Search, axis="data"): ...


class Rows(_Search, axis="n"): ...


class Columns(_Search, axis="d"): ...


class Neighbours(_Search, axis="k"): ...


class Batch(_Search, axis="batch"): ...


class Threads(_Search, axis="threads"): ...


class Metric(_Search, axis="metric"): ...


class Unprepared(_Search, axis="prepared"): ...

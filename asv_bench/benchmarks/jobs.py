"""The jobs that people give a flat index, with its default settings. `adaptive_index/harness/jobs.py` defines them."""

from dataclasses import replace
from functools import partial
from runpy import run_path
from time import process_time

from .cases import HARNESS, SMALLEST, Axis, Case, faiss, ours, ratio_of_times, setup_cache  # noqa: F401  (asv looks for setup_cache in the module)

definitions = run_path(HARNESS / "jobs.py")
JOBS, Library = definitions["JOBS"], definitions["Library"]
MOST_QUERIES = 1000


class _Job:
    version, rounds, timeout = Axis.version, Axis.rounds, Axis.timeout
    param_names = ("job",)
    number, repeat, warmup_time = 1, (3, 15, 0.5), 0

    def __init_subclass__(cls, family):
        cls.jobs, cls.params = JOBS[family], [list(JOBS[family])]

    def setup(self, name):
        # asv calls this again before every sample.
        if not hasattr(self, "job"):
            self.job = replace(self.jobs[name], queries=50) if SMALLEST else self.jobs[name]
            self.case = Case(d=128, queries=MOST_QUERIES)
            self.case.hold_threads()
            self.rows, self.queries = self.job.data(*self.case.vectors())
            self.library = Library(ours("AdaptiveFlatIndex"), ours("faiss.IndexIDMap"))
            self.run = self.start(self.library)
            self.run()
        if self.job.changes_index:
            self.run = self.start(self.library)

    def start(self, library):
        """Prepare on one thread, since BLAS crawls on more threads than there are cores."""
        faiss.omp_set_num_threads(1)
        run = self.job.start(library, self.rows, self.queries)
        faiss.omp_set_num_threads(self.job.threads or 1)
        return run

    def time_job(self, _):
        self.run()

    def track_time_over_faiss(self, _):
        flat = partial(ours("make_index"), "faiss-flat") if self.job.is_batch else faiss.IndexFlatL2
        theirs = Library(flat, faiss.IndexIDMap)
        their_run = self.start(theirs)
        their_run()
        if self.job.changes_index:
            return ratio_of_times(self.run, self.start(theirs), turns=1)
        return ratio_of_times(self.run, their_run, turns=3)

    track_time_over_faiss.unit = "ratio"


class FirstCall(_Job, family="first_call"): ...


class LargeK(_Job, family="large_k"): ...


class SmallIndex(_Job, family="small_index"): ...


class SmallCalls(_Job, family="small_calls"): ...


class Filter(_Job, family="filter"): ...


class ManyThreads(_Job, family="many_threads"):
    """Whether more threads add work, which shows on any number of cores."""

    def track_coordinates_over_one_thread(self, _):
        faiss.omp_set_num_threads(1)
        index = self.case.build()
        return self.over_one_thread(lambda: index.explain(self.queries, self.job.k).fraction_read)

    track_coordinates_over_one_thread.unit = "ratio"

    def track_processor_time_over_one_thread(self, _):
        def processor_time():
            before = process_time()
            self.run()
            return process_time() - before

        return self.over_one_thread(lambda: min(processor_time() for _ in range(1 if SMALLEST else 5)))

    track_processor_time_over_one_thread.unit = "ratio"

    def over_one_thread(self, measure):
        faiss.omp_set_num_threads(1)
        one = measure()
        faiss.omp_set_num_threads(self.job.threads)
        return measure() / one

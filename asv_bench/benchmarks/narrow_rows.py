"""A prepared index of float16 rows, against our float32 index and faiss's IndexScalarQuantizer."""

from functools import partial

from .cases import QUERIES, Absent, Axis, Case, faiss, ours, ratio_of_times, setup_cache  # noqa: F401  (asv looks for setup_cache in the module)


class Float16:
    version, rounds, timeout = Axis.version, Axis.rounds, Axis.timeout
    param_names, params = ("batch",), ([1, QUERIES],)
    repeat, warmup_time = (5, 30, 0.25), 0

    def setup(self, batch):
        if not hasattr(self, "index"):
            if (kind := ours("faiss.IndexScalarQuantizer")) is faiss.IndexScalarQuantizer:
                raise Absent("the swap leaves IndexScalarQuantizer to faiss")
            self.case = Case(batch=batch)
            self.case.hold_threads()
            self.batches, self.index = self.case.batches(), self.filled(kind)
            self.index.prepare()
            self.search(self.index)

    def filled(self, kind):
        index = kind(self.case.d, faiss.ScalarQuantizer.QT_fp16)
        index.add(self.case.vectors()[0])
        return index

    def search(self, index):
        for batch in self.batches:
            index.search(batch, self.case.k)

    def time_search(self, _):
        self.search(self.index)

    def against(self, other):
        self.search(other)
        return ratio_of_times(partial(self.search, self.index), partial(self.search, other))

    def track_time_over_float32(self, _):
        return self.against(self.case.build())

    track_time_over_float32.unit = "ratio"

    def track_time_over_faiss(self, _):
        return self.against(self.filled(faiss.IndexScalarQuantizer))

    track_time_over_faiss.unit = "ratio"

    def peakmem_build_and_search(self, _):
        self.search(self.index)

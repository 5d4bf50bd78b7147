"""The time from raw vectors to an index that is ready to search: train, add and prepare."""

from .cases import SMALLEST_N, Axis, setup_cache  # noqa: F401  (asv looks for setup_cache in the module)


class _Build(Axis):
    repeat = (3, 10, 0.4)
    warmup_time = 0

    def warm_up(self):
        self.case.build(rows=SMALLEST_N)

    def time_build(self, *_):
        self.case.build()


class Backend(_Build, axis="backend"): ...


class Ordering(_Build, axis="ordering"): ...


class Data(_Build, axis="data"): ...


class Rows(_Build, axis="n"): ...


class Columns(_Build, axis="d"): ...


class Threads(_Build, axis="threads"): ...

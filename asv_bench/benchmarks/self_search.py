"""A prepared index against its own rows, beside the plain calls that give the same answer."""

from functools import partial

import numpy as np

from .cases import Axis, Case, ours, ratio_of_times, setup_cache  # noqa: F401  (asv looks for setup_cache in the module)

NEIGHBOURS = 15


class SelfSearch:
    version, rounds, timeout = Axis.version, Axis.rounds, Axis.timeout
    param_names, params = ("call",), (["search_self", "pairs"],)
    number, repeat, warmup_time = 1, (3, 10, 1.0), 0

    def setup(self, call):
        if not hasattr(self, "run"):
            ours(f"AdaptiveFlatIndex.{call}")
            case = Case(data="clusters")  # patches of sky are so alike that they would make millions of pairs
            case.hold_threads()
            index, rows = case.build(), case.vectors()[0]
            if call == "search_self":
                self.run, self.plain = (
                    partial(index.search_self, NEIGHBOURS),
                    partial(index.search, rows, NEIGHBOURS + 1),
                )
            else:
                radius = float(np.median(index.search(rows[:100], NEIGHBOURS + 1)[0][:, -1]))
                self.run, self.plain = partial(index.pairs, radius), partial(index.range_search, rows, radius)
            self.run()

    def time_call(self, _):
        self.run()

    def track_time_over_plain_call(self, _):
        self.plain()
        return ratio_of_times(self.run, self.plain, turns=3)

    track_time_over_plain_call.unit = "ratio"

"""The engine's tuning numbers at other values: the default's time / the changed engine's, so above 1 is a gain.

    tuning.py ../sets --sets sift e5 --fields strips_ahead --factors 0.25 0.5 2 4 --calls 1
    tuning.py ../sets --fields refining block_growth --k 100

A name such as `refining` stands for both numbers of that cost. A factor of 1 shows the noise.
"""

from functools import partial
from typing import get_type_hints

import numpy as np
from common import MODES, OUR_QUERIES, K, measuring, parser, per_query, show_ratio

from adaptive_index.engine import Engine, Kind, Metric
from adaptive_index.engine.kernels.tuning import TUNING, Cost
from adaptive_index.hooks import ordering_source

METRICS = {"l2": Kind.L2, "ip": Kind.INNER_PRODUCT, "l1": Kind.L1}
LAYOUT_FIELDS = ("narrow_block", "block", "block_growth")
USUAL_FIELDS = ["strips_ahead", "round_growth", "block_growth"]


def numbers_in(group, prefix=""):
    """Yield the dotted name and the value of every number, in its declared type."""
    for name, value in group.as_dict().items():
        if isinstance(value, Cost):
            yield from numbers_in(value, f"{name}.")
        else:
            yield prefix + name, get_type_hints(type(group))[name](value)


def changed(group, dotted_name, value):
    name, _, rest = dotted_name.partition(".")
    return group.changed(**{name: changed(getattr(group, name), rest, value) if rest else value})


def scaled(value, factor):
    return max(1, round(value * factor)) if isinstance(value, int) else value * factor


class Engines:
    """Makes engines for one set. They share one layout, unless their change is to a number that preparing reads."""

    def __init__(self, base, metric, prepared):
        self._base, self._metric, self._prepared = base, metric, prepared
        self._layout = self._layout_under(TUNING) if prepared else None

    def _empty(self, tuning):
        return Engine(self._base.shape[1], self._metric, ordering_source("adaptive"), auto_prepare=False, tuning=tuning)

    def _layout_under(self, tuning):
        engine = self._empty(tuning)
        engine.prepare(self._base, 1)
        return engine.stored_layout()

    def under(self, tuning):
        engine = self._empty(tuning)
        if self._prepared:
            is_same = all(getattr(tuning, name) == getattr(TUNING, name) for name in LAYOUT_FIELDS)
            layout = self._layout if is_same else self._layout_under(tuning)
            engine.restore_layout(layout, len(self._base))
        return engine


def try_values(name, engines, base, queries, field, default, options):
    values = list(dict.fromkeys(scaled(default, factor) for factor in options.factors))
    tunings = [TUNING, *(changed(TUNING, field, value) for value in values)]
    searches = [partial(engines.under(each).search, base, k=options.k, threads=options.threads) for each in tunings]
    for size in options.calls:
        some = queries[: max(size, OUR_QUERIES // size * size)]
        expected, *found = (search(some[:size])[1] for search in searches)
        usual, *times = per_query([(search, some, size) for search in searches], options.repeats)
        for value, ids, taken in zip(values, found, times, strict=True):
            note = "" if np.array_equal(ids, expected) else "; THE ANSWERS DIFFER"
            show_ratio(f"{name}: {field} {default:g} -> {value:g}, calls of {size}", (usual, taken), note=note)


def main():
    arguments, numbers = parser(__doc__, sets=("minilm",), repeats=5), dict(numbers_in(TUNING))

    def numbers_named(wanted):
        if found := [name for name in numbers if f"{name}.".startswith(f"{wanted}.")]:
            return found
        return arguments.error(f"there is no field {wanted}; the fields are {', '.join(numbers)}")

    add = arguments.add_argument
    add("--fields", nargs="+", default=USUAL_FIELDS, metavar="NAME", help="default: %(default)s")
    add("--factors", nargs="+", type=float, default=[0.5, 2], metavar="FACTOR", help="default: %(default)s")
    add("--calls", nargs="+", type=int, default=list(MODES.values()), metavar="QUERIES", help="default: %(default)s")
    add("--k", type=int, default=K)
    add("--threads", type=int, default=1)
    add("--metric", choices=METRICS, default="l2")
    add("--unprepared", action="store_true", help="search without a layout")
    with measuring(arguments) as options:
        fields = [field for wanted in options.fields for field in numbers_named(wanted)]
        for name, base, queries in options.each_set():
            engines = Engines(base, Metric(METRICS[options.metric]), not options.unprepared)
            for field in fields:
                try_values(name, engines, base, queries, field, numbers[field], options)


if __name__ == "__main__":
    main()

"""The numbers in engine/tuning.py: each cost beside its formula, and the scan's settings at half and twice their value.

A cost need only be right to within a factor of about two. For a setting, a figure above 1 means that the change is
faster than the default.
"""

from functools import partial

import numpy as np
from common import BATCH, MODES, OUR_QUERIES, K, measuring, parser, per_query, show
from scipy.optimize import nnls

from adaptive_index.engine import Engine, Kind, Metric
from adaptive_index.engine.kernels.collecting import READ, REFINED, VERIFIED
from adaptive_index.engine.layout.allowances import allowances
from adaptive_index.engine.planner import Planner
from adaptive_index.engine.scans.plain import Span
from adaptive_index.engine.scans.uncompiled import UncompiledSearch
from adaptive_index.engine.tuning import TUNING
from adaptive_index.harness.timing import seconds
from adaptive_index.hooks import ordering_source

L2 = Metric(Kind.L2)
VALUES = 20_000_000  # in the rows, so that they do not fit in cache


def engine_for(rows, metric=L2, tuning=TUNING):
    return Engine(rows.shape[1], metric, ordering_source("adaptive"), auto_prepare=False, tuning=tuning)


def prepared(rows, tuning=TUNING):
    engine = engine_for(rows, tuning=tuning)
    engine.prepare(rows, 1)
    return engine


def with_setting(name, value):
    if name in TUNING._fields:
        return TUNING._replace(**{name: value})
    return TUNING._replace(scan=TUNING.scan._replace(**{name: value}))


def nanoseconds(search, queries, size, repeats):
    return per_query([(search, queries, size)], repeats)[0] * 1e9


def work_of(engine, rows, queries, k):
    """Return the column codes read, rows refined and rows verified, for the mean lone query."""

    def counted(query, search):
        search.nearest(query[None], k, 1, False)
        return np.sum(search.counters, axis=0)

    counts = np.mean([engine._run(rows, 1, k, 1, None, partial(counted, query)) for query in queries], axis=0)
    return counts[READ] - counts[REFINED] * rows.shape[1], counts[REFINED], counts[VERIFIED]


def stage_costs(rows, queries, repeats):
    """Shift the work between the three stages of a lone query, and fit its time to what each did."""
    works, times = [], []
    for overhead in (0, 40, 200):
        engine = prepared(rows, with_setting("pass_overhead", overhead))
        for k in (K, len(rows) // 100):
            works.append(work_of(engine, rows, queries, k))
            times.append(nanoseconds(partial(engine.search, rows, k=k, threads=1), queries, 1, repeats))
    return nnls(np.array(works) / np.array(times)[:, None], np.ones(len(times)))[0]


def measured_costs(rows, queries, repeats):
    """Yield the name of each cost, its measured value, and its value by formula."""
    (count, d), few = rows.shape, queries[:8]

    def each_row(search, queries, size):
        return nanoseconds(partial(search, k=K, threads=1), queries, size, repeats) / count

    plain = partial(engine_for(rows).search, rows)
    alone = each_row(plain, few, 1)
    yield "streaming", alone, TUNING.streaming.of(d)
    yield "summing", (4 * each_row(plain, few, 4) - alone) / 3, TUNING.summing.of(d)
    yield "multiplying", each_row(plain, queries, len(queries)), TUNING.multiplying.of(d)
    powers = partial(engine_for(rows, Metric(Kind.LP, 3.0)).search, rows)
    yield "transcendental", each_row(powers, few[:1], 1), TUNING.transcendental.of(d)

    def in_numpy(metric):
        return partial(UncompiledSearch(rows, Span(0, count), metric, allowances(d)).nearest, rounded=False)

    yield "uncompiled_streaming", each_row(in_numpy(L2), few[:1], 1), TUNING.uncompiled_streaming.of(d)
    yield "uncompiled_multiplying", each_row(in_numpy(L2), queries, len(queries)), TUNING.uncompiled_multiplying.of(d)
    yield "uncompiled_scoring", each_row(in_numpy(Metric(Kind.LINF)), few[:1], 1), TUNING.uncompiled_scoring.of(d)

    engine = engine_for(rows)
    preparing = Planner(d, L2, "auto", TUNING).preparing_cost(count, count)
    yield "preparing, with the rotation", seconds(lambda: engine.prepare(rows, 1)) * 1e9 / count, preparing / count
    read = engine.explain(rows, queries, K, 1).fraction_read * d
    yield "head_read", each_row(partial(engine.search, rows), queries, len(queries)) / read, TUNING.head_read
    formulas = {
        "column_read": TUNING.column_read,
        "refining": TUNING.refining.of(d),
        "verifying": TUNING.verifying.of(d),
    }
    yield from zip(formulas, stage_costs(rows, queries[:20], repeats), formulas.values(), strict=True)


def costs(options):
    for d in (128, 768):
        count, asked = options.count(VALUES // d), options.count(BATCH // 2, 40)
        vectors = np.random.default_rng(d).standard_normal((count + asked, d), np.float32)
        vectors /= np.arange(1, d + 1) ** 0.25
        for name, measured, formula in measured_costs(vectors[:count], vectors[count:], options.repeats):
            show(f"d = {d}, {name}: measured / formula", measured / formula, detail=f"{measured:.3g} ns")


def settings(options):
    defaults = TUNING.scan._asdict() | {"block_growth": TUNING.block_growth}
    for name, base, queries in options.each_set():
        usual = prepared(base)
        for setting, default in defaults.items():
            for value in (-(-default // 2) if isinstance(default, int) else default / 2, 2 * default):
                engines = usual, prepared(base, with_setting(setting, value))
                for mode, size in MODES.items():
                    some = queries[: max(size, OUR_QUERIES)]
                    calls = [(partial(engine.search, base, k=K, threads=1), some, size) for engine in engines]
                    before, after = per_query(calls, options.repeats)
                    show(f"{name}: {setting} = {value}, {mode}", before / after)


PARTS = {"costs": costs, "settings": settings}


def main():
    with measuring(parser(__doc__, PARTS, sets=("minilm",))) as options:
        for part in options.only:
            PARTS[part](options)


if __name__ == "__main__":
    main()

"""Engines and awkward data for the engine's tests."""

import numpy as np

from adaptive_index.engine import BFLOAT16, OFFSET_INT8, Engine, Kind, Metric
from adaptive_index.engine.kernels.tuning import TUNING, Cost
from adaptive_index.hooks import ordering_source
from tests import oracle

KINDS = {"l2": Kind.L2, "ip": Kind.INNER_PRODUCT, "l1": Kind.L1, "linf": Kind.LINF}
ANY_SIZE = {"pruned_call": 0, "ordering": Cost(0, 0), "fewest_pruned": 0}  # tuning under which small indexes prune too


def engine_for(rows, metric="l2", ordering="adaptive", rotation="auto", auto_prepare=False, lend=None):
    return Engine(rows.shape[1], Metric(KINDS[metric]), ordering_source(ordering), rotation, auto_prepare, lend, TUNING)


def prepared_for(rows, *settings, **named):
    engine = engine_for(rows, *settings, **named)
    engine.prepare(rows, 1)
    return engine


def same_bits(found, expected):
    return all(a.shape == b.shape and a.tobytes() == b.tobytes() for a, b in zip(found, expected, strict=True))


def assert_exact(engine, rows, queries, k, metric="l2", threads=1, allowed=None):
    """Check a batch, and its first queries one at a time, against the oracle."""
    scores, ids = oracle.nearest(rows, queries, k, metric, allowed)
    for some in (slice(None), slice(0, 1), slice(1, 2)):
        found = engine.search(rows, queries[some], k, threads, allowed)
        np.testing.assert_array_equal(found[1], ids[some])
        assert same_bits(found, (scores[some], ids[some]))


def type_name(dtype):
    return dtype.names[0] if dtype.names else dtype.name


def stored_as(rows, dtype):
    """Return the rows cut down to one of the stored types, and the float64 values that they then have."""
    if dtype == BFLOAT16:
        bits = rows.astype(np.float32).view(np.uint32) >> 16
        return bits.astype(np.uint16).view(BFLOAT16), (bits << 16).view(np.float32).astype(np.float64)
    if dtype == OFFSET_INT8:
        signed, values = stored_as(rows, np.dtype(np.int8))
        return (signed.astype(np.int16) + 128).astype(np.uint8).view(OFFSET_INT8), values
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    stored = np.clip(rows.astype(np.float64), limits.min, limits.max).astype(dtype)
    return stored, stored.astype(np.float64)


def correlated(rng, n, d):
    """Rows near a subspace of few dimensions, as real ones are, so that there is much to prune."""
    return rng.standard_normal((n, 3)) @ rng.standard_normal((3, d)) + 0.05 * rng.standard_normal((n, d))


def _some(rng, x, share):
    return rng.random(len(x)) < share


def _spoil(rng, x):
    spoiled = np.flatnonzero(_some(rng, x, 0.1))
    x[spoiled, rng.integers(x.shape[1], size=len(spoiled))] = rng.choice([np.nan, np.inf, -np.inf], len(spoiled))
    return x


# Each changes rows and queries alike.
SHAPES = {
    "plain": lambda rng, x: x,
    "ties": lambda rng, x: np.rint(x),
    "duplicates": lambda rng, x: x[rng.integers(min(5, len(x)), size=len(x))],
    "one value": lambda rng, x: np.full_like(x, 7),
    "large offset": lambda rng, x: x + 1e6,
    "huge": lambda rng, x: x * 1e30,
    "near overflow": lambda rng, x: x / np.abs(x).max() * 3e38,
    "tiny": lambda rng, x: x * 1e-30,
    "subnormal": lambda rng, x: x * 1e-43,
    "unequal columns": lambda rng, x: x * 10 ** rng.uniform(-8, 8, x.shape[1]),
    "constant columns": lambda rng, x: np.where(np.arange(x.shape[1]) % 2, 3e4, x),
    "unequal lengths": lambda rng, x: x * rng.lognormal(0, 3, (len(x), 1)),
    "heavy tails": lambda rng, x: x + 0.1 * rng.standard_cauchy(x.shape),
    "outliers": lambda rng, x: x * np.where(_some(rng, x, 0.02), rng.choice([1e4, 1e9, 1e20], len(x)), 1)[:, None],
    "far clusters": lambda rng, x: x + 1e5 * rng.standard_normal((3, x.shape[1]))[rng.integers(3, size=len(x))],
    "sparse": lambda rng, x: np.abs(x) * (rng.random(x.shape) < 0.05),
    "not finite": _spoil,
}
FLOAT64_SHAPES = {
    "offset beyond float32": lambda rng, x: x + 1.7e12,
    "beyond float32": lambda rng, x: x * 1e100,
    "squares overflow": lambda rng, x: x * 1e154,
    "squares underflow": lambda rng, x: x * 1e-162,
    "below float32": lambda rng, x: x * 1e-100,
}


def awkward_queries(rng, rows, queries):
    """Add stored rows, a zero query, far queries and queries of other lengths."""
    finite = np.nan_to_num(queries[:1], posinf=0, neginf=0)
    lengths = finite * np.array([[1e-6], [1e-3], [-1], [30], [1e3], [1e6]])
    return np.vstack([queries, rows[rng.integers(len(rows), size=3)], 0 * finite, lengths, finite + 50])


def draw(seed, n, d, shape="plain", dtype=np.float32):
    rng = np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        vectors = (SHAPES | FLOAT64_SHAPES)[shape](rng, correlated(rng, n + 13, d))
        return vectors[:n].astype(dtype), awkward_queries(rng, vectors[:n], vectors[n:]).astype(dtype)


# Degenerate data: mixtures of rows that are zero, sparse, constant, repeated or of very different scales.


def one_value_each(rng, n, d):
    rows = np.zeros((n, d))
    rows[np.arange(n), rng.integers(max(d - 1, 1), size=n)] = rng.uniform(1, 3, n)
    return rows


ROW_KINDS = [
    lambda rng, n, d: np.zeros((n, d)),
    one_value_each,
    lambda rng, n, d: rng.standard_normal((n, d)) * (rng.random((n, d)) < 0.1),
    lambda rng, n, d: np.full((n, d), rng.normal()),
    lambda rng, n, d: np.repeat(rng.standard_normal((n, 1)), d, axis=1),
    lambda rng, n, d: rng.standard_normal((3, d))[rng.integers(3, size=n)],
    lambda rng, n, d: rng.standard_normal(d) + 1e-6 * rng.standard_normal((n, d)),
    lambda rng, n, d: rng.standard_normal((n, d)) * rng.lognormal(0, 4, (n, 1)),
    lambda rng, n, d: rng.standard_normal((n, d)) * rng.lognormal(0, 4, d),
    lambda rng, n, d: rng.integers(-1, 2, (n, d)).astype(float),
    correlated,
]


def mixture(rng, d):
    """Return a few hundred rows: mostly of one kind and scale, and the rest of two others."""
    counts = [rng.integers(100, 400), rng.integers(1, 70), rng.integers(1, 70)]
    scales = 10.0 ** rng.choice([0, 0, 0, 0, -25, -12, -5, 4, 8, 13, 25], 3)
    # Rows that equal their block's centre are the hardest to bound, so the zero rows often lead.
    kinds = [ROW_KINDS[0] if rng.random() < 0.3 else rng.choice(ROW_KINDS), *rng.choice(ROW_KINDS, 2)]
    return np.vstack([scale * kind(rng, n, d) for kind, n, scale in zip(kinds, counts, scales, strict=True)])


def near_and_far_queries(rng, rows):
    d, some = rows.shape[1], rows[rng.integers(len(rows), size=8)].astype(np.float64)
    along_an_axis = np.eye(d)[[-1, -1, 0, rng.integers(d)]] * [[100], [1e6], [-1e11], [1e-9]]
    anywhere = rng.standard_normal((8, d)) * 10.0 ** np.array([[-30, -9, -2, 0, 2, 5, 9, 20]]).T
    queries = np.vstack([some[:4], some[4:] * 1.001, along_an_axis, anywhere, np.zeros((1, d))])
    return rng.permutation(queries).astype(np.float32)


def drawn(seed, widths, parts=3):
    """Return rows and queries. The seeds take the widths in turn."""
    rng = np.random.default_rng(seed)
    rows = np.vstack([mixture(rng, widths[seed % len(widths)]) for _ in range(parts)]).astype(np.float32)
    return rows, near_and_far_queries(rng, rows)


def just_beyond(score, metric):
    """The radius that only just admits a row is where a bound is tightest."""
    return np.nextafter(score, -np.inf if metric == "ip" else np.inf)

"""Engines and awkward data for the engine's tests."""

import numpy as np

from adaptive_index.engine import BFLOAT16, OFFSET_INT8, Engine, Kind, Metric
from adaptive_index.engine.tuning import TUNING
from adaptive_index.hooks import ordering_source
from tests import oracle

KINDS = {"l2": Kind.L2, "ip": Kind.INNER_PRODUCT, "l1": Kind.L1, "linf": Kind.LINF}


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

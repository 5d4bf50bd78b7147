"""Generated data that is hard to prune. Each family takes a `Generator`, and yields names, bases and queries."""

import numpy as np
from common import BATCH, TINY_QUERIES

ROWS, D = 100_000, 128
WIDE_ROWS = {768: 40_000, 1536: 40_000, 3072: 20_000}
TINY_WIDE_ROWS = {384: 1200}


class Generator:
    """Draws matrices whose last rows are the queries."""

    def __init__(self, options):
        self.rng = np.random.default_rng(0)
        self.rows, self.queries = options.count(ROWS), options.count(BATCH, TINY_QUERIES)
        self.size = self.rows + self.queries
        self.wide_rows = TINY_WIDE_ROWS if options.tiny else WIDE_ROWS

    def normal(self, rows=None, d=D):
        return self.rng.standard_normal((rows or self.size, d), np.float32)

    def unit(self, rows=None):
        vectors = self.normal(rows)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def picks(self, choices):
        return choices[self.rng.integers(len(choices), size=self.size)]

    def split(self, rows):
        return np.split(np.ascontiguousarray(rows, np.float32), [-self.queries])


def shapes(draw):
    yield "heavy tails in each coordinate", *draw.split(draw.rng.standard_t(2, (draw.size, D)))
    for clusters in (3, 100):
        rows = draw.normal() + 1e4 * draw.picks(draw.normal(clusters))
        yield f"{clusters} tight clusters far apart", *draw.split(rows)
    is_outlier = np.arange(draw.size) % 5000 == 1
    yield "a few huge outliers", *draw.split(draw.normal() * np.where(is_outlier, 1e6, 1)[:, None])
    for distinct in (10, 1000):
        yield f"copies of {distinct} rows", *draw.split(draw.picks(draw.normal(distinct)))
    present = draw.rng.random((draw.size, 256)) < 0.03
    yield "sparse non-negative rows", *draw.split(draw.rng.exponential(size=present.shape) * present)
    falling = draw.normal(draw.rows) / np.arange(1, D + 1, dtype=np.float32) ** 0.5
    yield "queries with another spectrum", falling, draw.normal(draw.queries)
    yield "queries far away", falling, 3 * draw.normal(draw.queries) + 20


def unequal_lengths(draw):
    for sigma in (0.5, 1.5):
        lengths = draw.rng.lognormal(0, sigma, (draw.size, 1))
        yield f"log-normal lengths, sigma {sigma}", *draw.split(draw.normal() * lengths)


def wide_rows(draw):
    for d, rows in draw.wide_rows.items():
        yield f"normal values, {rows:,} x {d}", draw.normal(rows, d), draw.normal(draw.queries, d)


def near_ties(draw):
    """A fifth of the rows lie in four dense groups. A query is near one, and within 1% as far from all its rows."""
    centres = draw.picks(draw.unit(4))
    rows = np.where(draw.rng.random((draw.size, 1)) < 0.2, centres + 0.01 * draw.unit(), draw.unit())
    rows[-draw.queries :] = centres[-draw.queries :] + 0.3 * draw.unit(draw.queries)
    yield "dense near-ties", *draw.split(rows)


def defeated(draw):
    """Rows on a sphere, and queries so near its centre that all distances differ by less than the codes' error."""
    yield "no bound can prune", draw.unit(draw.rows), 0.01 * draw.unit(draw.queries)


FAMILIES = {family.__name__: family for family in (shapes, unequal_lengths, wide_rows, near_ties, defeated)}

"""Data sets that need no download. The same arguments always give the same vectors."""

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

__all__ = ["load"]

Split = tuple[np.ndarray, np.ndarray]


def load(name: str, n: int | None = None, d: int | None = None, queries: int | None = None) -> Split:
    """Make a built-in data set. The same arguments always give the same vectors.

    Args:
        name: "patches", "digits", "clusters" or "gauss".
        n: The number of rows. By default the set's own, as are the next two.
        d: The length of a vector.
        queries: The number of queries.

    Returns:
        The base, of shape (n, d), and the queries, of shape (queries, d). Both are float32 and shuffled, and no query
        is drawn from the base.

    Raises:
        ValueError: The name is unknown, or the set cannot give that size.
    """
    if name not in _SETS:
        raise ValueError(f"unknown data set {name!r}; the built-in sets are {', '.join(NAMES)}")
    make, usual = _SETS[name]
    n, d, queries = (default if asked is None else asked for asked, default in zip((n, d, queries), usual, strict=True))
    if min(n, d, queries) < 1:
        raise ValueError(f"n, d and queries must be at least 1, got {n}, {d} and {queries}")
    base, held_out = make(np.random.default_rng(0), n, d, queries)
    return np.ascontiguousarray(base, np.float32), np.ascontiguousarray(held_out, np.float32)


def _patches(rng: np.random.Generator, n: int, d: int, queries: int) -> Split:
    """Square colour patches of scikit-learn's two photographs (by danielbuechele and vultilion, CC BY 2.0)."""
    from sklearn.datasets import load_sample_images

    side = math.ceil(math.sqrt(d / 3))
    if side > 64:
        raise ValueError(f"patches have at most {3 * 64**2} dimensions, not {d}")
    windows = sliding_window_view(np.stack(load_sample_images().images), (side, side, 3), axis=(1, 2, 3))[:, :, :, 0]
    photos, tops, lefts = windows.shape[:3]
    # Queries come from four upright strips that no base patch touches: a patch shifted by a pixel is too easy to find.
    to_strip = np.abs(np.arange(lefts) % 160 - 80)

    def draw(count: int, columns: np.ndarray, what: str) -> np.ndarray:
        places = (photos, tops, len(columns))
        if count > math.prod(places):
            raise ValueError(f"patches of {d} dimensions give at most {math.prod(places)} {what}, not {count}")
        photo, top, column = np.unravel_index(rng.permutation(math.prod(places))[:count], places)
        return windows[photo, top, columns[column]].reshape(count, -1)[:, :d]

    held_out = draw(queries, np.flatnonzero(to_strip <= 1), "queries")
    return draw(n, np.flatnonzero(to_strip > side), "rows"), held_out


def _digits(rng: np.random.Generator, n: int, d: int, queries: int) -> Split:
    """The handwritten digits of E. Alpaydin and C. Kaynak that scikit-learn ships: too few rows for pruning to pay."""
    from sklearn.datasets import load_digits

    rows = rng.permutation(load_digits().data)
    if n + queries > len(rows) or d != rows.shape[1]:
        raise ValueError(f"digits has {len(rows)} rows of {rows.shape[1]} dimensions, not {n} + {queries} of {d}")
    return rows[-n:], rows[:queries]


def _clusters(rng: np.random.Generator, n: int, d: int, queries: int) -> Split:
    """A hundred overlapping clusters with a decaying spectrum in a random basis, as embeddings often have."""
    mixing = np.linalg.qr(rng.standard_normal((d, d)))[0] / np.sqrt(np.arange(1, d + 1))[:, None]
    centres = rng.standard_normal((100, d), np.float32)

    def draw(count: int) -> np.ndarray:
        rows = rng.standard_normal((count, d), np.float32)
        rows += centres[rng.integers(len(centres), size=count)]
        return rows @ mixing.astype(np.float32)

    held_out = draw(queries)
    return draw(n), held_out


def _gauss(rng: np.random.Generator, n: int, d: int, queries: int) -> Split:
    """Independent normal values: the worst case for pruning."""
    held_out = rng.standard_normal((queries, d), np.float32)
    return rng.standard_normal((n, d), np.float32), held_out


_SETS: dict[str, tuple[Callable[[np.random.Generator, int, int, int], Split], tuple[int, int, int]]] = {
    "patches": (_patches, (120_000, 192, 1000)),
    "digits": (_digits, (1597, 64, 200)),
    "clusters": (_clusters, (100_000, 128, 1000)),
    "gauss": (_gauss, (100_000, 128, 1000)),
}
NAMES = tuple(_SETS)

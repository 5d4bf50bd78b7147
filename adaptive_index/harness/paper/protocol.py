"""The data, scaling and counting that give the paper's printed numbers."""

from functools import cache

import numpy as np
from sklearn import datasets
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from adaptive_index.engine.ordering import FittedOrdering
from adaptive_index.harness.paper.scan import SAMPLE_SIZE, SEED, Found, draw, reading_orders, scan
from adaptive_index.hooks import ordering_source

K = 10
PADDING_KINDS = ("isotropic", "correlated")
PADDING_COLUMNS = (0, 20, 50, 90, 130, 170)


@cache
def raw_sets() -> dict[str, np.ndarray]:
    def synthetic(rows: int, columns: int, informative: int, redundant: int, classes: int) -> np.ndarray:
        return datasets.make_classification(
            rows, columns, n_informative=informative, n_redundant=redundant, n_classes=classes, random_state=SEED
        )[0]

    return {
        "Digits": datasets.load_digits().data,
        "Iris": datasets.load_iris().data,
        "Wine": datasets.load_wine().data,
        "Breast Cancer": datasets.load_breast_cancer().data,
        "Diabetes": datasets.load_diabetes().data,
        "Medium": synthetic(15_000, 50, informative=40, redundant=5, classes=4),
        "HighDim": synthetic(10_000, 100, informative=80, redundant=10, classes=5),
    }


def scaled_sets() -> dict[str, np.ndarray]:
    return {name: scaled(raw) for name, raw in raw_sets().items()}


def scaled_like(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Apply to `values` the float32 min-max scaling that the paper's index learns from `rows`."""
    low, high = rows.min(axis=0), rows.max(axis=0)
    return (values - low) / (high - low + np.float32(1e-8))


def scaled(raw: np.ndarray) -> np.ndarray:
    """Scale as the paper does: once before the index, and again inside it."""
    rows = MinMaxScaler().fit_transform(raw).astype(np.float32)
    return scaled_like(rows, rows)


def standard_queries(rows: np.ndarray) -> np.ndarray:
    return draw(rows, min(100, len(rows) // 10))


def fitted(rows: np.ndarray, ordering: str = "adaptive", sample_size: int = SAMPLE_SIZE) -> FittedOrdering:
    return FittedOrdering(ordering_source(ordering), draw(rows, sample_size))


def run(rows: np.ndarray, queries: np.ndarray, ordering: FittedOrdering, k: int = K) -> Found:
    return scan(rows, queries, reading_orders(ordering, queries), k)


def speedups(rows: np.ndarray, found: Found) -> np.ndarray:
    """The paper's "speedup" for each query: a ratio of counts, not of times."""
    return rows.size / found.counts


def padded(raw: np.ndarray, kind: str, columns: int, seed: int = SEED) -> np.ndarray:
    """Append columns of pure noise ("isotropic"), or noisy mixtures of the given columns ("correlated")."""
    stream = np.random.RandomState(seed)
    if kind == "isotropic" or columns == 0:
        return np.hstack([raw, stream.randn(len(raw), columns)])
    standard = StandardScaler().fit_transform(raw)
    mixtures = []
    for _ in range(columns):
        weights = stream.randn(raw.shape[1])
        mixtures.append(standard @ (weights / np.linalg.norm(weights)) + 0.15 * stream.randn(len(raw)))
    return np.column_stack([standard, *mixtures])


def padding_speedup(raw: np.ndarray, seed: int = SEED) -> float:
    rows = scaled(raw)
    return speedups(rows, run(rows, draw(rows, 30, np.random.RandomState(seed)), fitted(rows))).mean()


def rho(raw: np.ndarray) -> float:
    """The mean absolute correlation between two columns that are not constant."""
    correlations = np.corrcoef(raw[:, np.ptp(raw, axis=0) > 0], rowvar=False)
    return np.abs(correlations[np.triu_indices_from(correlations, 1)]).mean()

"""What each `metric=` name means: how rows are encoded, what searches them, and how a score becomes a distance."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.neighbors import VALID_METRICS
from sklearn.utils import check_array, check_scalar

from adaptive_index.engine import Kind, Metric
from adaptive_index.neighbors.measures import categories, encodings, libraries, symbolic
from adaptive_index.neighbors.measures.search import (
    DirectionSearch,
    EngineSearch,
    PrecomputedSearch,
    Rows,
    ScikitLearnSearch,
    Search,
    pairwise_search,
)

# Plain data, from which `build_measure` makes the same measure again. Pickles hold it, so its keys must not change,
# and a key that was added later may be read only for the metrics that came with it.
Recipe = dict[str, Any]

EXPONENTS = {"euclidean": 2, "l2": 2, "manhattan": 1, "cityblock": 1, "l1": 1, "chebyshev": np.inf, "infinity": np.inf}
ANGLES = {
    "cosine": encodings.directions,
    "correlation": encodings.centred_directions,
    "spearman": encodings.rank_directions,
}
DIVERGENCES = {
    "chi2": (encodings.counts, Kind.CHI2),
    "jeffrey": (encodings.counts, Kind.JEFFREY),
    "kl": (encodings.distributions, Kind.KL),
}
# Every metric that is served here, with the metric_params that it takes. All others are scikit-learn's.
PARAMETERS: dict[str, set[str]] = {
    **{name: {"w"} for name in EXPONENTS},
    **{name: set() for name in (*ANGLES, *DIVERGENCES, "sqeuclidean", "precomputed")},
    "minkowski": {"p", "w"},
    "mixed": {"w", "categorical"},
    "dtw": {"band"},
    "emd": {"ground"},
    **{name: {"word_length", "alphabet_size"} for name in ("sax", "sfa")},
}
SPARSE_IN_SCIKIT_LEARN = {"euclidean", "l2", "manhattan", "cityblock", "l1", "cosine"}


@dataclass(frozen=True)
class Measure:
    """The search ranks encoded rows by score, where score = factor * distance ** exponent.

    Without an encoding, the search takes the table as it comes.
    """

    encoding: encodings.Encoding | None
    index: Callable[[Rows], Search]
    exponent: float = 1
    factor: float = 1

    @property
    def keeps_values(self) -> bool:
        """Whether the encoded rows are still the user's numbers."""
        return self.encoding in (None, encodings.numbers, encodings.counts, encodings.distributions)

    def encode(self, table: Any) -> Rows:
        return table if self.encoding is None else encodings.encoded(self.encoding, table)

    def needs_no_copy(self, table: Any) -> bool:
        """Whether encoding the table takes no memory."""
        if self.encoding is None:
            return True
        dense = isinstance(table, np.ndarray) and table.flags.c_contiguous
        return self.keeps_values and dense and table.dtype in (np.float32, np.float64)

    def distances(self, scores: np.ndarray) -> np.ndarray:
        if self.exponent == 2:
            return np.sqrt(scores)
        # Rounding can take a divergence just below zero.
        return (np.maximum(scores, 0) / self.factor) ** (1 / self.exponent)

    def scores(self, distances: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.factor * distances**self.exponent


def as_table(X: Any, metric: Any) -> Any:
    """Check the shape and type of X. Its values are checked as it is encoded, but distances need no encoding."""
    if metric == "mixed":
        return categories.as_frame(X)
    table = check_array(X, accept_sparse="csr", ensure_all_finite=False, input_name="X")
    if metric == "precomputed":
        encodings.check_distances(table)
    return table


def canonical_metric(metric: Any, p: float | None, metric_params: dict | None) -> tuple[Any, dict[str, Any]]:
    """Check the arguments, and return the metric and the parameters that a recipe would hold for them."""
    if metric_params is not None and not isinstance(metric_params, dict):
        raise TypeError(f"metric_params must be a dict or None, not {metric_params!r}.")
    params = dict(metric_params or {})
    if isinstance(metric, str):
        _check_names(metric, params)
    return _simplest_minkowski(params.get("p", p), params.get("w")) if metric == "minkowski" else (metric, params)


def write_recipe(table: Any, metric: Any, p: float | None, metric_params: dict | None, **tree_options: Any) -> Recipe:
    """Check the arguments, and settle all that they leave to the data."""
    metric, params = canonical_metric(metric, p, metric_params)
    served = isinstance(metric, str) and metric in PARAMETERS
    if served and issparse(table) and metric != "precomputed":
        if metric not in SPARSE_IN_SCIKIT_LEARN or params:
            raise ValueError(
                f"metric={metric!r}{' with parameters' * bool(params)} needs dense rows. Pass X.toarray()."
            )
        served = False
    if metric == "sax":
        symbolic.warn_unless_standardised(table)
    return {
        "metric": metric,
        "params": deepcopy(params) if served else params,
        "d": table.shape[1],
        "scikit_learn": None if served else tree_options,
        "categories": categories.learn(table, params.get("categorical")) if metric == "mixed" else {},
        "edges": symbolic.learn_sfa_edges(params, table) if metric == "sfa" else None,
    }


def build_measure(recipe: Recipe) -> Measure:
    metric, params, d = recipe["metric"], recipe["params"], recipe["d"]
    if recipe["scikit_learn"] is not None:
        options = {"metric": metric, "metric_params": params, "p": None, **recipe["scikit_learn"]}
        return Measure(None, partial(ScikitLearnSearch, options))
    if metric in EXPONENTS or metric == "minkowski":
        return _minkowski(EXPONENTS.get(metric) or params["p"], _weights(params, d))
    if metric in ANGLES:
        # Between rows of unit length, the squared distance is 2 (1 - cosine).
        return Measure(ANGLES[metric], DirectionSearch, factor=2)
    if metric in DIVERGENCES:
        encode, kind = DIVERGENCES[metric]
        return Measure(encode, _engine(kind))
    if metric == "sqeuclidean":
        return Measure(encodings.numbers, _engine(Kind.L2))
    if metric == "mixed":
        categorical = np.isin(np.arange(d), list(recipe["categories"]))
        index = _engine(Kind.MIXED, weights=_weights(params, d), categorical=categorical)
        return Measure(partial(categories.coded, recipe["categories"]), index)
    if metric == "dtw":
        return Measure(encodings.numbers, partial(pairwise_search, libraries.time_warping(params.get("band"))))
    if metric == "emd":
        score = libraries.earth_movers(params.get("ground"), d)
        return Measure(encodings.distributions, partial(pairwise_search, score))
    if metric in ("sax", "sfa"):
        encoding, score = symbolic.sax(params, d) if metric == "sax" else symbolic.sfa(recipe["edges"], d)
        return Measure(encoding, partial(pairwise_search, score), exponent=2)
    return Measure(None, PrecomputedSearch)


def _check_names(metric: str, params: dict[str, Any]) -> None:
    known = set(PARAMETERS).union(*VALID_METRICS.values())
    if metric not in known:
        hint = " For text, pass the result of ncd() with metric='precomputed'." * (metric == "ncd")
        raise ValueError(f"Unknown metric {metric!r}.{hint} Use a callable or one of: {', '.join(sorted(known))}.")
    if metric in PARAMETERS and (unknown := set(params) - PARAMETERS[metric]):
        raise ValueError(
            f"metric={metric!r} takes the metric_params {sorted(PARAMETERS[metric])}, but got {sorted(unknown)}."
        )


def _simplest_minkowski(p: Any, weights: Any) -> tuple[str, dict[str, Any]]:
    check_scalar(p, "p", Real)
    if not p > 0:
        raise ValueError(f"p must be above 0, not {p}.")
    name = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}.get(p)
    return (name, {}) if name and weights is None else ("minkowski", {"p": p, "w": weights})


def _minkowski(p: float, weights: np.ndarray | None) -> Measure:
    kind = {1: Kind.L1, 2: Kind.L2, np.inf: Kind.LINF}.get(p, Kind.LP)
    index, exponent = _engine(kind, p=p), 1 if p == np.inf else float(p)
    if weights is None:
        return Measure(encodings.numbers, index, exponent)
    # A zero weight drops its column even at p = inf, where the power alone would give 0 ** 0.
    return Measure(partial(encodings.scaled, np.where(weights > 0, weights ** (1 / p), 0)), index, exponent)


def _weights(params: dict[str, Any], d: int) -> np.ndarray | None:
    if params.get("w") is None:
        return None
    weights = np.array(params["w"], np.float64)
    if weights.shape != (d,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"metric_params['w'] must be {d} finite weights, one for each column and none negative.")
    return weights


def _engine(kind: Kind, **options: Any) -> Callable[[Rows], Search]:
    return partial(EngineSearch, Metric(kind, **options))

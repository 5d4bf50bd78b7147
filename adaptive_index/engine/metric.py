"""The scores that the engine ranks by."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .kernels.language import padded
from .kernels.scoring import Kind, Scoring


@dataclass(frozen=True, eq=False)
class Metric:
    kind: Kind
    p: float = 0.0
    weights: np.ndarray | None = None
    categorical: np.ndarray | None = None

    @cached_property
    def sign(self) -> float:
        """Inside the engine lower is better. A score times this is the value that the caller sees."""
        return -1.0 if self.kind == Kind.INNER_PRODUCT else 1.0

    @cached_property
    def is_euclidean(self) -> bool:
        """Whether the score follows from dot products, so that rotating both vectors leaves it as it is."""
        return self.kind in (Kind.L2, Kind.INNER_PRODUCT)

    @cached_property
    def ignores_query_length(self) -> bool:
        """Whether only a query's direction decides the order of the rows."""
        return self.kind == Kind.INNER_PRODUCT

    @cached_property
    def least_score(self) -> float:
        """No radius up to this one holds a row."""
        return 0.0 if self.kind in (Kind.L2, Kind.L1) else -np.inf

    @cached_property
    def has_bounds(self) -> bool:
        """Whether the filters apply. Under any other metric every row is scored in full."""
        return self.is_euclidean or self.kind == Kind.L1

    @cached_property
    def is_transcendental(self) -> bool:
        return self.kind in (Kind.LP, Kind.KL, Kind.JEFFREY)

    def column_parameters(self, d: int) -> np.ndarray:
        """Return one number per column for the scoring kernel: p, or the weight, negated for a category."""
        if self.kind != Kind.MIXED:
            return np.full(d, float(self.p))
        weights = np.ones(d) if self.weights is None else np.array(self.weights, np.float64)
        return weights if self.categorical is None else np.where(self.categorical, -weights, weights)

    def scoring(self, d: int) -> Scoring:
        parameters = np.ones(padded(d))
        parameters[:d] = self.column_parameters(d)
        return Scoring(int(self.kind), parameters)

"""The one table of metrics, for Python and for the kernels. `scoring` has their terms."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from .language import inlined


class Kind(IntEnum):
    """What is summed over the coordinates of a query q and a row x. No root is taken."""

    L2 = 0  # (q - x)^2
    INNER_PRODUCT = 1  # q x
    L1 = 2  # |q - x|
    LINF = 3  # |q - x|, the largest in place of the sum
    LP = 4  # |q - x|^p
    MIXED = 5  # weight |q - x|, or weight [q != x] in a categorical column
    CHI2 = 6  # (q - m)^2 / m with m = (q + x) / 2; 0 where m is 0
    KL = 7  # q ln(q / x); 0 where q is 0
    JEFFREY = 8  # q ln(q / m) + x ln(x / m); a term with a zero factor is 0


# The kernels take a kind as a plain number.
L2, INNER_PRODUCT, L1, LINF, LP, MIXED, CHI2, KL, JEFFREY = map(int, Kind)


@inlined
def has_bounds(kind: int) -> bool:
    """Whether the filters apply. Under any other metric every row is scored in full."""
    return kind in (L2, INNER_PRODUCT, L1)


@inlined
def is_euclidean(kind: int) -> bool:
    """Whether the score follows from dot products, so that rotating both vectors leaves it as it is."""
    return kind in (L2, INNER_PRODUCT)


@inlined
def is_similarity(kind: int) -> bool:
    """Whether larger is better. Then only a query's direction decides the order of the rows."""
    return kind == INNER_PRODUCT


@inlined
def is_transcendental(kind: int) -> bool:
    return kind in (LP, KL, JEFFREY)


@inlined
def sign_of(kind: int) -> float:
    """Inside the engine lower is better. A score times this is the value that the caller sees."""
    return -1.0 if is_similarity(kind) else 1.0


class Metric(NamedTuple):
    kind: Kind
    p: float = 0.0
    weights: np.ndarray | None = None
    categorical: np.ndarray | None = None

    def column_parameters(self, d: int) -> np.ndarray:
        """Return one number per column for the scoring kernel: p, or the weight, negated for a category."""
        if self.kind != MIXED:
            return np.full(d, float(self.p))
        weights = np.ones(d) if self.weights is None else np.array(self.weights, np.float64)
        return weights if self.categorical is None else np.where(self.categorical, -weights, weights)

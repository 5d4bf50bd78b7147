"""The scores that the engine ranks by."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np


class Kind(IntEnum):
    """What is summed over the coordinates of a query q and a row x. No root is taken."""

    L2 = 0  # (q - x)^2
    INNER_PRODUCT = 1  # q x; the only kind for which larger is better
    L1 = 2  # |q - x|
    LINF = 3  # |q - x|, the largest in place of the sum
    LP = 4  # |q - x|^p
    MIXED = 5  # weight |q - x|, or weight [q != x] in a categorical column
    CHI2 = 6  # (q - m)^2 / m with m = (q + x) / 2; 0 where m is 0
    KL = 7  # q ln(q / x); 0 where q is 0
    JEFFREY = 8  # q ln(q / m) + x ln(x / m); a term with a zero factor is 0


# The kernels take a kind as a plain number.
L2, INNER_PRODUCT, L1 = int(Kind.L2), int(Kind.INNER_PRODUCT), int(Kind.L1)
PARTIAL_SUMS = 16  # promised to users: coordinate j is added to partial sum j mod 16, whatever the processor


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

"""The rows of a fitted estimator, which it keeps only in the form that its measure searches."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from adaptive_index.neighbors.measures import encodings
from adaptive_index.neighbors.measures.recipes import Recipe, build_measure, canonical_metric
from adaptive_index.neighbors.measures.search import Rows


@dataclass(frozen=True, eq=False)
class FittedRows:
    """Stands for the rows where scikit-learn's code expects them. It is a valid query, and valid input to `fit`.

    Attributes:
        magnitudes: Under "cosine", the largest magnitude in each row, which gives a direction its length back.
    """

    encoded: Rows
    recipe: Recipe
    magnitudes: np.ndarray | None
    dtype = np.dtype(np.float64)

    @classmethod
    def of(cls, table: Any, recipe: Recipe) -> Self:
        measure = build_measure(recipe)
        rows = measure.encode(table)
        if rows is table and isinstance(rows, np.ndarray) and recipe["metric"] != "precomputed":
            # The engine's layout would go stale if the caller wrote to the array.
            rows = rows.copy()
        is_cosine = measure.encoding is encodings.directions
        return cls(rows, recipe, encodings.encoded(encodings.magnitudes, table) if is_cosine else None)

    @property
    def shape(self) -> tuple[int, int]:
        return self.encoded.shape[0], self.recipe["d"]

    def __len__(self) -> int:
        return self.shape[0]

    def is_encoded_for(self, metric: Any, p: float | None, metric_params: dict[str, Any] | None) -> bool:
        """Whether an estimator with these arguments would search just these encoded rows."""
        if self.recipe["scikit_learn"] is not None:
            return False
        name, params = canonical_metric(metric, p, metric_params)
        own_params = self.recipe["params"]
        if name != self.recipe["metric"] or params.keys() != own_params.keys():
            return False
        return all(np.array_equal(params[key], own_params[key]) for key in params)

    def decoded(self) -> Rows:
        """Return the rows as they were given, or raise TypeError if the encoding has lost them."""
        if build_measure(self.recipe).keeps_values:
            return self.encoded
        if self.magnitudes is None:
            raise TypeError(
                f"This estimator keeps its rows only in the form that its metric, {self.recipe['metric']!r}, searches. "
                "Pass the rows themselves, or use the same metric and parameters."
            )
        return encodings.from_directions(self.encoded, self.magnitudes)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        rows, dtype = self.decoded(), dtype or self.dtype
        return np.asarray(rows, dtype) if copy is None else np.array(rows, dtype, copy=copy)  # numpy 1 refuses None

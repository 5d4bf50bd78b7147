"""The judge of a comparison: float64 brute force in numpy. It shares no code with the engine."""

import numpy as np

_ROWS_AT_ONCE = 8192
_QUERIES_AT_ONCE = 512


class Oracle:
    """Knows how near each query's true k neighbours are. The vectors must be finite."""

    def __init__(self, base: np.ndarray, queries: np.ndarray, k: int, inner_product: bool = False) -> None:
        self._base, self._queries, self._inner_product = base, np.asarray(queries, np.float64), inner_product
        self.k = min(k, len(base))
        self._rounding = 4 * (base.shape[1] + 4) * np.finfo(np.float64).eps
        self._losses = np.full((len(queries), self.k), np.inf)  # lower is better, under either metric
        self._ids = np.zeros((len(queries), self.k), np.int64)
        centre = np.zeros(base.shape[1]) if inner_product else base.mean(axis=0, dtype=np.float64)
        for start in range(0, len(base), _ROWS_AT_ONCE):
            rows = base[start : start + _ROWS_AT_ONCE] - centre
            for first in range(0, len(queries), _QUERIES_AT_ONCE):
                self._meet(rows, start, self._queries[first : first + _QUERIES_AT_ONCE] - centre, first)

    def missed(self, ids: np.ndarray) -> int:
        """Count the true neighbours that `ids`, the answers to the first `len(ids)` queries, leave out.

        A row as near as the k-th stands in for it, but not for a nearer one.
        """
        missed = 0
        for i, answer in enumerate(ids):
            found = self._exact(i, np.unique(answer[(answer >= 0) & (answer < len(self._base))]))
            last = self._losses[i, -1]
            # Equal distances differ in their last bits when summed in another order.
            size = np.abs(self._base[self._ids[i]] * self._queries[i]).sum(1).max() if self._inner_product else last
            slack = self._rounding * size
            nearer, nearer_found = np.sum(self._losses[i] < last - slack), np.sum(found < last - slack)
            missed += max(nearer - nearer_found, self.k - np.sum(found <= last + slack), 0)
        return int(missed)

    def _exact(self, query: int, ids: np.ndarray) -> np.ndarray:
        rows, point = self._base[ids], self._queries[query]
        return -(rows * point).sum(axis=1) if self._inner_product else ((rows - point) ** 2).sum(axis=1)

    def _meet(self, rows: np.ndarray, start: int, queries: np.ndarray, first: int) -> None:
        """Let a matrix product pick the rows that could matter, allowing for its rounding, and score those exactly."""
        row_norms = (rows**2).sum(axis=1)
        for i, (query, products) in enumerate(zip(queries, queries @ rows.T, strict=True), first):
            norms = row_norms + query @ query
            rough, error = -products if self._inner_product else norms - 2 * products, self._rounding * norms
            near = np.flatnonzero(rough - error < self._losses[i, -1])
            if len(near) > 2 * self.k:
                limit = np.partition(rough[near] + error[near], self.k - 1)[self.k - 1]
                near = near[rough[near] - error[near] <= limit]
            if len(near):
                losses = np.concatenate([self._losses[i], self._exact(i, start + near)])
                best = np.argsort(losses)[: self.k]
                self._losses[i], self._ids[i] = losses[best], np.concatenate([self._ids[i], start + near])[best]

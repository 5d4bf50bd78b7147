"""The engine's side of an ordering: what it asks of one, and how it guards itself against a bad one."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from .runtime.blas import with_blas_threads

_ROWS_SCORED = 1024


class Ordering(Protocol):
    """Says which columns to read first. It can change the time that a search takes, never the answer.

    Any object with these two methods can be an index's `ordering`. Both get read-only float32 vectors as the index
    stores them: centred, scaled and perhaps rotated. Their `width` can be less than the index's `d`.
    """

    def fit(self, sample: np.ndarray) -> object:
        """Learn from up to 4096 shuffled rows, of shape (n, width). This may run in a background thread."""

    def scores(self, queries: np.ndarray) -> ArrayLike:
        """Return a score for each column, of shape (len(queries), width), or (width,) if it is the same for all.

        The highest score is read first. A batch follows one order for all, from the summed scores of some sample rows.
        Several threads may call this at once.
        """


class OrderingError(RuntimeError):
    """An ordering raised an exception, or did not return scores of the right shape. The message names it."""


@dataclass(frozen=True)
class OrderingSource:
    name: str
    create: Callable[[], Ordering]


class FittedOrdering:
    """An ordering that has seen a sample.

    Attributes:
        usual_order: The columns by falling score, summed over some of the sample's rows.
    """

    def __init__(self, source: OrderingSource, sample: np.ndarray, threads: int = 1) -> None:
        self.name = source.name
        sample.flags.writeable = False
        with_blas_threads(threads, self._fit, source, sample)
        some = sample[:_ROWS_SCORED]
        with np.errstate(all="ignore"):
            summed = np.broadcast_to(self.scores(some), some.shape).sum(axis=0, dtype=np.float64)
        self.usual_order = np.argsort(-summed, kind="stable")

    def _fit(self, source: OrderingSource, sample: np.ndarray) -> None:
        try:
            ordering = source.create()
            ordering.fit(sample)
            # A user's object may be fitted again for another layout while searches still use this one.
            self._ordering = copy.copy(ordering)
        except MemoryError:
            raise
        except Exception as error:
            raise OrderingError(f"ordering {self.name!r} failed in fit: {error!r}") from error

    def scores(self, queries: np.ndarray) -> np.ndarray:
        """Return a float32 matrix of the queries' shape, or of one row if they are the same for all."""
        queries.flags.writeable = False
        try:
            given = np.asarray(self._ordering.scores(queries))
        except MemoryError:
            raise
        except Exception as error:
            raise OrderingError(f"ordering {self.name!r} failed in scores: {error!r}") from error
        if given.dtype.kind not in "biuf" or given.shape not in (queries.shape, queries.shape[1:]):
            wanted = f"expected numbers of shape {queries.shape} or {queries.shape[1:]}"
            raise OrderingError(
                f"ordering {self.name!r} returned {given.dtype} scores of shape {given.shape}; {wanted}"
            )
        if given.dtype == np.float32 and given.ndim == 2 and given.flags.c_contiguous:
            return given
        with np.errstate(all="ignore"):
            return np.array(given, np.float32, order="C", ndmin=2)

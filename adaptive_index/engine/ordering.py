"""The engine's side of an ordering: what it asks of one, and how it guards itself against a bad one."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike


class Ordering(Protocol):
    """Says which columns to read first. It can change the time that a search takes, never the answer."""

    def fit(self, sample: np.ndarray) -> object:
        """Learn from a large shuffled sample of rows, read-only and in the basis that the scan uses."""

    def scores(self, queries: np.ndarray) -> ArrayLike:
        """Return shape (len(queries), width) or (width,). The highest score is read first."""


class OrderingError(RuntimeError):
    """An ordering raised, or returned something other than scores of the right shape."""


@dataclass(frozen=True)
class OrderingSource:
    name: str
    create: Callable[[], Ordering]


class FittedOrdering:
    def __init__(self, source: OrderingSource, sample: np.ndarray) -> None:
        self.name = source.name
        sample.flags.writeable = False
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
        """Return real numbers of the queries' shape, or of one row's if they are the same for all."""
        queries.flags.writeable = False
        try:
            given = np.asarray(self._ordering.scores(queries))
        except MemoryError:
            raise
        except Exception as error:
            raise OrderingError(f"ordering {self.name!r} failed in scores: {error!r}") from error
        if given.dtype.kind not in "biuf" or given.shape not in (queries.shape, queries.shape[1:]):
            raise OrderingError(
                f"ordering {self.name!r} returned {given.dtype} scores of shape {given.shape}; "
                f"expected numbers of shape {queries.shape} or {queries.shape[1:]}"
            )
        return given

"""An IDSelectorBatch that remembers its ids, and search parameters that can carry one.

faiss's batch hides its ids in a C++ hash set, which can take longer to build than a search. Both classes here make
their C++ object only when C++ asks for it, which it never does for a search of one of our indexes.
"""

from typing import Any

import faiss
import numpy as np

from adaptive_index.flat.errors import InputError
from adaptive_index.flat.ids import as_ids
from adaptive_index.flat.stand_in import StandIn
from adaptive_index.flat.swig import real


class _Deferred:
    def _build(self) -> Any:
        raise NotImplementedError

    @property
    def this(self) -> Any:
        fields = vars(self)
        if "_native" not in fields:
            fields.setdefault("_native", self._build())  # if two threads race, both use the same one
        return fields["_native"].this


class IDSelectorBatch(_Deferred, faiss.IDSelectorBatch, metaclass=StandIn):
    """Selects the given ids, as `faiss.IDSelectorBatch` does, and works wherever that does.

    It is cheap to make, since it builds faiss's hash set only when C++ needs it: inside another selector or one of
    faiss's own parameter classes, but not in the swap's `SearchParameters`.

    Args:
        *arguments: A sequence of ids, or a count and a `faiss.swig_ptr` to that many int64 ids. They are copied.

    Raises:
        InputError: It is given booleans, fractions or a matrix, from which faiss would make other ids.
    """

    _replaces: type = faiss.IDSelectorBatch

    def __init__(self, *arguments: Any) -> None:
        if len(arguments) == 1:
            self._ids = as_ids(arguments[0], "the selector's argument", ordered=False).copy()
        else:
            self._ids = _ids_behind(*arguments)

    def _build(self) -> Any:
        return real.IDSelectorBatch(self._ids)


def _ids_behind(count: int, pointer: Any) -> np.ndarray:
    checked = real.IDSelectorArray(count, pointer)  # refuses the same arguments as faiss's batch
    return faiss.rev_swig_ptr(checked.ids, count).copy() if count else np.empty(0, np.int64)


def ids_of_batch(selector: Any) -> np.ndarray | None:
    """Return the ids of one of our batches, or None for any other selector."""
    return vars(selector).get("_ids") if isinstance(selector, _Deferred) else None


class SearchParameters(_Deferred, faiss.SearchParameters, metaclass=StandIn):
    """The options of one search, as `faiss.SearchParameters`, and accepted wherever those are.

    Args:
        **fields: `sel`, a faiss IDSelector that restricts the search to the rows that it accepts.
    """

    _replaces: type = faiss.SearchParameters
    _selector: Any = None

    __setattr__ = object.__setattr__  # faiss's own reads the `this` of every value

    def __init__(self, **fields: Any) -> None:
        for name, value in fields.items():
            if not hasattr(self, name):
                raise InputError(f"{type(self).__name__} has no field {name!r}")
            setattr(self, name, value)

    @property
    def sel(self) -> Any:
        return self._selector

    @sel.setter
    def sel(self, selector: Any) -> None:
        if not isinstance(selector, faiss.IDSelector | None):
            raise InputError(f"sel must be a faiss.IDSelector, not {selector!r}")
        self._selector = selector
        if "_native" in vars(self):
            vars(self)["_native"].sel = selector

    def _build(self) -> Any:
        return real.SearchParameters(sel=self._selector)

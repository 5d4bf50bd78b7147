"""Ids from a column or an array, with their exact values: as 64-bit integers if all are such, or else as text."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from adaptive_index.datafiles.contents import StoredArray, absent


def ids_of(arrays: Mapping[str, StoredArray], name: str, rows: int) -> np.ndarray:
    if name not in arrays:
        raise absent(name, list(arrays))
    if arrays[name].shape != (rows,):
        raise ValueError(f"expected {rows} ids in {name!r}, one for each row, but its shape is {arrays[name].shape}")
    if verify := arrays[name].verify:
        verify()
    return joined_ids([np.asarray(arrays[name].fetch(0, rows))])


def joined_ids(parts: Sequence[np.ndarray]) -> np.ndarray:
    """numpy alone would take signed and unsigned ids through float64."""
    if all(part.dtype.kind == "i" for part in parts):
        return np.concatenate(parts, dtype=np.int64)
    ids = [each for part in parts for each in part.tolist()]
    if all(type(each) is int or (type(each) is float and each.is_integer()) for each in ids):
        for limits in map(np.iinfo, (np.int64, np.uint64)):
            if limits.min <= min(ids) and max(ids) <= limits.max:
                return np.array(list(map(int, ids)), limits.dtype)
    return np.array([_text(row, each) for row, each in enumerate(ids)], object)


def _text(row: int, given: Any) -> str:
    if isinstance(given, np.ndarray | list):
        raise ValueError(f"row {row} has a list for its id")
    if given is None or given != given or given == "":
        raise ValueError(f"row {row} has no id")
    if "\ufffd" in (text := given.decode(errors="replace") if isinstance(given, bytes) else str(given)):
        raise ValueError(f"the id of row {row} is not UTF-8 text: {text[:40]!r}; save the file as UTF-8")
    return text

"""Parquet files with a column that holds a list of numbers in each row."""

from bisect import bisect_right
from itertools import accumulate
from typing import Any

import numpy as np

from adaptive_index.datafiles.contents import Contents, Request, StoredArray, library

_BATCH_ROWS = 2048


def read_parquet(request: Request) -> Contents:
    parquet = library("pyarrow.parquet", "reading Parquet")
    from pyarrow import types

    def holds_vectors(kind: Any) -> bool:
        lists = (types.is_list, types.is_large_list, types.is_fixed_size_list)
        is_list = any(test(kind) for test in (*lists, types.is_list_view, types.is_large_list_view))
        return is_list and (types.is_floating(kind.value_type) or types.is_integer(kind.value_type))

    # Without the first two options, each row group is loaded whole.
    file = parquet.ParquetFile(request.path, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
    request.handles.enter_context(file)
    kinds = {field.name: _storage(field.type) for field in file.schema_arrow}
    columns = {name: _Column(file, name, kind).stored for name, kind in kinds.items() if holds_vectors(kind)}
    if not columns:
        raise ValueError("no column holds a list of numbers in each row")
    return Contents(columns)


def _storage(kind: Any) -> Any:
    """An extension type, such as Arrow's tensor, is a list underneath."""
    return getattr(kind, "storage_type", kind)


class _Column:
    """Each read goes on from the last, since Parquet can be entered only at a row group, which may hold gigabytes."""

    def __init__(self, file: Any, name: str, kind: Any) -> None:
        self._file, self._name, self._kind = file, name, kind
        counts = (file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))
        self._group_starts = list(accumulate(counts, initial=0))
        n = self._group_starts[-1]
        if n != file.metadata.num_rows:
            raise ValueError(f"the footer promises {file.metadata.num_rows} rows, but the row groups hold {n}")
        first_row = next(file.iter_batches(1, columns=[name]), None)
        self._d = 0 if first_row is None else len(first_row.column(0).cast(kind)[0].values or ())
        dtype = np.dtype(kind.value_type.to_pandas_dtype())
        self.stored = StoredArray((n, self._d), dtype, self._fetch, verify=self._require_first_row)
        self._enter(0)

    def _require_first_row(self) -> None:
        if self._group_starts[-1] and not self._d:
            raise ValueError(f"row 0 of {self._name!r} is null or an empty list")

    def _enter(self, group: int) -> None:
        groups = range(group, self._file.num_row_groups)
        self._batches = self._file.iter_batches(_BATCH_ROWS, groups, [self._name]) if groups else iter(())
        self._start, self._batch = self._group_starts[group], np.empty((0, self._d))

    def _fetch(self, start: int, stop: int) -> np.ndarray:
        group = bisect_right(self._group_starts, start) - 1
        if start < self._start or self._start + len(self._batch) < self._group_starts[group]:
            self._enter(group)
        rows = np.empty((stop - start, self._d), self.stored.dtype)
        while True:
            low, high = max(start, self._start), min(stop, self._start + len(self._batch))
            if low < high:
                rows[low - start : high - start] = self._batch[low - self._start : high - self._start]
            if high == stop:
                return rows
            self._start += len(self._batch)
            self._batch = self._matrix(next(self._batches).column(0).cast(self._kind))

    def _matrix(self, lists: Any) -> np.ndarray:
        if lists.null_count:
            raise ValueError(f"row {self._start + lists.is_null().index(True).as_py()} of {self._name!r} is null")
        lengths = lists.value_lengths().to_numpy()
        if len(odd := np.flatnonzero(lengths != self._d)):
            row = self._start + odd[0]
            raise ValueError(f"row {row} of {self._name!r} has {lengths[odd[0]]} values, but row 0 has {self._d}")
        values = lists.flatten()
        if values.null_count:
            row = self._start + values.is_null().index(True).as_py() // self._d
            raise ValueError(f"row {row} of {self._name!r} has a missing value")
        return values.to_numpy().reshape(-1, self._d)

"""Parquet, which pyarrow reads a batch of rows at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from adaptive_index.datafiles.cells import SAMPLE_ROWS
from adaptive_index.datafiles.columns import Column
from adaptive_index.datafiles.contents import Contents, Request, library
from adaptive_index.datafiles.tables import Batch, Table, read_table

_BATCH_VALUES, _FEWEST_BATCH_ROWS = 2**18, 2000


def read_parquet(request: Request) -> Contents:
    parquet = library("pyarrow.parquet", "reading Parquet")
    # Without the first two options, each row group is loaded whole.
    file = parquet.ParquetFile(request.path, buffer_size=1 << 18, pre_buffer=False, page_checksum_verification=True)
    request.handles.enter_context(file)
    counts = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
    if sum(counts) != file.metadata.num_rows:
        raise ValueError(f"the footer promises {file.metadata.num_rows} rows, but the row groups hold {sum(counts)}")

    def batches(chosen: list[Column], ids: Column | None, mark: str, group: int) -> Iterator[Batch]:
        first, names = sum(counts[:group]), [column.name for column in (*chosen, ids) if column]
        size = max(_FEWEST_BATCH_ROWS, _BATCH_VALUES // (len(names) + sum(column.width for column in chosen)))
        for batch in file.iter_batches(size, range(group, len(counts)), names):
            arrays = dict(_leaves(batch.schema.names, batch.columns))
            cells = [_cells(arrays[name]) for name in names]
            yield (
                first,
                cells[0].reshape(len(batch), -1) if len(cells) == 1 else np.vstack([c.T for c in cells]).T,
                ids and cells[-1],
            )
            first += len(batch)

    sample = next(file.iter_batches(SAMPLE_ROWS), None)
    leaves = _leaves(sample.schema.names, sample.columns) if sample else ()
    columns = [Column(position, name, _cells(array)) for position, (name, array) in enumerate(leaves)]
    return read_table(Table(columns, batches, group_rows=counts), request)


def _leaves(names: Sequence[str], arrays: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Name a struct's fields as in "embeddings.title". Arrow's tensor is a list underneath."""
    for name, array in zip(names, arrays, strict=True):
        if str(array.type).startswith("struct"):
            yield from _leaves([f"{name}.{field.name}" for field in array.type], array.flatten())
        else:
            yield name, array.storage if hasattr(array, "storage") and array.storage.type.num_fields else array


def _cells(array: Any) -> np.ndarray:
    """Numbers, and lists of them that have one length, keep their type. Anything else becomes objects."""
    from pyarrow import types

    if (types.is_floating(array.type) or types.is_integer(array.type)) and not array.null_count:
        return array.to_numpy()
    if not hasattr(array, "value_lengths") or types.is_map(array.type):
        return np.fromiter((array.cast("string") if types.is_temporal(array.type) else array).to_pylist(), object)
    is_even = len(array) and not array.null_count and not np.ptp(array.value_lengths().to_numpy())
    if is_even and len(values := _cells(array.flatten())) and values.ndim == 1 and not values.dtype.hasobject:
        return values.reshape(len(array), -1)
    return np.fromiter(array.to_pylist(), object)

"""JSON Lines, and a JSON array of records. A record is an object, whose fields are columns, or else a bare list."""

import json
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from adaptive_index.datafiles.cells import SAMPLE_ROWS
from adaptive_index.datafiles.columns import Column
from adaptive_index.datafiles.contents import Contents, Request
from adaptive_index.datafiles.tables import Batch, Table, read_table

_BATCH_ROWS = 4096


def read_records(request: Request) -> Contents:
    """`json` parses them, since pandas rounds their numbers, and pyarrow refuses a field whose type varies."""
    fields: dict[str, dict[int, Any]] = defaultdict(dict)
    numbers = []  # of each record's line, or of its place in the array
    with request.text() as file:
        is_array = re.match(r"\s*\[\s*[\[\]{]", file.read(1000))
        file.seek(0)
        lines = ((number, _parsed(text, number)) for number, text in enumerate(file, 1) if text.strip())
        for number, record in enumerate(_parsed(file.read(), 1)) if is_array else lines:
            numbers.append(number)
            for name, cell in (record if isinstance(record, dict) else _flattened({"": record})).items():
                fields[name].update({} if cell is None else {number: cell})

    def batches(chosen: list[Column], ids: Column | None, mark: str) -> Iterator[Batch]:
        for first in range(0, len(numbers), _BATCH_ROWS):
            some = numbers[first : first + _BATCH_ROWS]
            cells = [np.fromiter(map(fields[c.name].get, some), object) for c in (*chosen, ids) if c]
            yield first, np.column_stack(cells[: len(chosen)]), ids and cells[-1]

    columns = [Column(i, name, islice(cells.values(), SAMPLE_ROWS)) for i, (name, cells) in enumerate(fields.items())]
    return read_table(Table(columns, batches, lambda row: f"{'row' if is_array else 'line'} {numbers[row]}"), request)


def _parsed(text: str, first_line: int) -> Any:
    try:
        return json.loads(text.rstrip(), object_hook=_flattened)
    except json.JSONDecodeError as error:
        cause = f"line {first_line + error.lineno - 1} is no JSON ({error.msg})"
        raise ValueError(f"{cause}; expected one whole record on each line, or one array of records") from None


def _flattened(record: dict[str, Any]) -> dict[str, Any]:
    """Name an inner field as in "embeddings.title". Lists are packed at once, to a quarter of their size."""
    cells: dict[str, Any] = {}
    for name, value in record.items():
        if isinstance(value, list) and value and not isinstance(value[0], bool):
            with suppress(TypeError, OverflowError):  # it holds more than numbers
                value = np.array(array("d", value))
        cells |= {f"{name}.{key}": cell for key, cell in value.items()} if isinstance(value, dict) else {name: value}
    return cells

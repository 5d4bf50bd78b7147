"""JSON Lines. Each line is a list of numbers, or an object with such a list in one of its fields."""

import json
from array import array
from collections import defaultdict
from typing import Any

import numpy as np

from adaptive_index.datafiles.contents import Contents, Request, StoredArray
from adaptive_index.datafiles.text import open_text


def read_json_lines(request: Request) -> Contents:
    fields: dict[str, _Field] = defaultdict(_Field)
    lines = array("q")
    with open_text(request) as file:
        for number, text in enumerate(file, 1):
            if text.strip():
                lines.append(number)
                for name, value in _record(number, text).items():
                    if isinstance(value, list) and value and not isinstance(value[0], str | dict | list | bool):
                        fields[name].append(number, value)
    if not fields:
        raise ValueError("no field holds a list of numbers")
    return Contents({name: field.stored(name, lines) for name, field in fields.items()})


def _record(line: int, text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {line} is no JSON ({error.msg}); expected one whole record on each line") from None
    return value if isinstance(value, dict) else {"": value}


class _Field:
    """The lists under one name. A fault is raised only if this field is read."""

    def __init__(self) -> None:
        self._lines, self._values, self._d, self._fault = array("q"), array("d"), 0, ""

    def append(self, line: int, values: list[Any]) -> None:
        self._lines.append(line)
        self._d = self._d or len(values)
        if self._fault:
            return
        if len(values) != self._d:
            self._fault = f"line {line} has {len(values)} values, but line {self._lines[0]} has {self._d}"
        elif set(map(type, values)) <= {int, float}:
            self._values.extend(values)
        else:
            odd = next(value for value in values if type(value) not in (int, float))
            self._fault = f"line {line} has {json.dumps(odd)[:40]}, which is not a number"

    def stored(self, name: str, all_lines: array) -> StoredArray:
        def fetch(start: int, stop: int) -> np.ndarray:
            if len(self._lines) < len(all_lines):
                raise ValueError(f"line {np.setdiff1d(all_lines, self._lines)[0]} has no list of numbers in {name!r}")
            if self._fault:
                raise ValueError(self._fault)
            return np.frombuffer(self._values).reshape(-1, self._d)[start:stop]

        return StoredArray((len(all_lines), self._d), np.dtype(np.float64), fetch)

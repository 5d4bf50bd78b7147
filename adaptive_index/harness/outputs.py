"""Writes named columns as .npz, .csv or .parquet, whole or not at all."""

import csv
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from adaptive_index.datafiles.contents import library
from adaptive_index.harness.report import write_csv

Columns = Mapping[str, np.ndarray]


@contextmanager
def whole_or_not_at_all(out: Path) -> Iterator[Path]:
    """Yield a draft that replaces `out` if the block ends well. A folder that cannot be written fails at once."""
    with TemporaryDirectory(dir=out.parent, prefix=".adaptive-index-") as aside:
        yield (draft := Path(aside, out.name))
        draft.replace(out)


def columns_writer(out: Path) -> Callable[[Path, Columns], None]:
    """Return the writer of `out`'s format. A missing library shows now, before work that may take hours."""
    if (suffix := out.suffix.lower()) not in _WRITERS:
        raise ValueError(f"{out}: the output must end in one of {', '.join(_WRITERS)}")
    if suffix == ".parquet":
        library("pyarrow.parquet", "writing Parquet")
    return _WRITERS[suffix]


def _write_npz(path: Path, columns: Columns) -> None:
    # Objects would be pickled, and numpy loads no pickle unasked.
    arrays: dict[str, Any] = {name: x.astype(str) if x.dtype.hasobject else x for name, x in columns.items()}
    with path.open("wb") as stream:  # given a name, numpy would add ".npz" to one that ends in ".NPZ"
        np.savez(stream, **arrays)


def _write_csv(path: Path, columns: Columns) -> None:
    import pandas as pd

    # Quotes tell the id "7" from the number 7, and keep any separator or line end inside its cell.
    has_text_ids = any(values.dtype.hasobject for values in columns.values())
    write_csv(pd.DataFrame(columns), path, csv.QUOTE_NONNUMERIC if has_text_ids else csv.QUOTE_MINIMAL)


def _write_parquet(path: Path, columns: Columns) -> None:
    import pandas as pd

    pd.DataFrame(columns).to_parquet(path, engine="pyarrow", index=False)


_WRITERS = {".npz": _write_npz, ".csv": _write_csv, ".parquet": _write_parquet}

"""Reading a million rows from Parquet and CSV: our time / that of pyarrow or pandas alone, on one thread.

Both sides end with the same matrix. The data is generated, so the folder that the other scripts read is not used.
"""

import json
import warnings
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet as pq
from common import measuring, parser, show

from adaptive_index.datafiles import FileOptions, open_vectors

TARGET, ROWS = 1.5, 1_000_000


def as_lists(rows):
    return {"embedding": pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1]).cast(pa.list_(pa.float32()))}


def as_columns(rows):
    return {f"emb_{i}": column for i, column in enumerate(rows.T)}


def as_printed_lists(rows):
    texts = as_lists(rows)["embedding"].cast(pa.list_(pa.string()))
    return {"embedding": [f"[{text}]" for text in pa.compute.binary_join(texts, ",").to_pylist()]}


def parquet_lists(path):
    table = pq.read_table(path)
    return table["embedding"].combine_chunks().flatten().to_numpy().reshape(len(table), -1), table["id"].to_numpy()


def parquet_columns(path):
    frame = pd.read_parquet(path)
    return np.ascontiguousarray(frame.iloc[:, 1:]), frame["id"].to_numpy()


def csv_columns(path):
    with warnings.catch_warnings(action="ignore"):  # from 3.1 on, pandas is exact unasked and says so
        frame = pd.read_csv(path, float_precision="round_trip")
    return np.ascontiguousarray(frame.iloc[:, 1:]), frame["id"].to_numpy()


def csv_lists(path):
    frame = pd.read_csv(path)
    return np.array([np.array(json.loads(text)) for text in frame["embedding"]]), frame["id"].to_numpy()


# The suffix, the columns of the vectors, and the library's way to the vectors and the ids.
CASES = {
    "parquet_lists": (".parquet", as_lists, parquet_lists),
    "parquet_columns": (".parquet", as_columns, parquet_columns),
    "csv_columns": (".csv", as_columns, csv_columns),
    "csv_lists": (".csv", as_printed_lists, csv_lists),
}


def ours(path):
    with open_vectors([path], FileOptions(ids="id")) as file:
        return file.base[:], file.ids


def measure(name, rows, clock, repeats):
    suffix, columns, theirs = CASES[name]
    with TemporaryDirectory() as folder:
        path, write = Path(folder, f"rows{suffix}"), pq.write_table if suffix == ".parquet" else pyarrow.csv.write_csv
        write(pa.table({"id": np.arange(len(rows)), **columns(rows)}), path)
        np.testing.assert_equal(ours(path), theirs(path))
        times = {ours: [], theirs: []}
        for read in [ours, theirs] * repeats:
            start = clock()
            read(path)
            times[read].append(clock() - start)
    our_time, their_time = map(median, times.values())
    label = f"{name.replace('_', ', ')}, {len(rows):,} x {rows.shape[1]}"
    show(label, our_time / their_time, TARGET, f"{our_time:.2f} / {their_time:.2f} s", at_most=True)


def main():
    arguments = parser(__doc__, CASES, sets=())
    arguments.add_argument("--columns", type=int, default=64, help="the length of a vector (default: 64)")
    arguments.add_argument("--rows", type=int, default=ROWS, help="default: a million")
    arguments.add_argument("--processor-time", action="store_true", help="in place of the clock, on a busy machine")
    with measuring(arguments) as options:
        pa.set_cpu_count(1)
        rows = np.random.default_rng(0).standard_normal((options.count(options.rows), options.columns), np.float32)
        for name in options.only:
            measure(name, rows, process_time if options.processor_time else perf_counter, options.repeats)


if __name__ == "__main__":
    main()

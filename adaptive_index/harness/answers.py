"""Writes exact neighbours as a table, or in a benchmark collection's format with its convention for distances."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from adaptive_index.datafiles.contents import VectorFile, library
from adaptive_index.datafiles.metrics import unit_length
from adaptive_index.datafiles.parts import Nearest, rounded
from adaptive_index.harness.outputs import Columns, columns_writer

# Each benchmark suite looks the metric of an HDF5 file up under its own word, and fails on any other.
HDF5_WORDS = {
    "ann-benchmarks": {"l2": "euclidean", "cosine": "angular"},
    "vibe": {"l2": "euclidean", "cosine": "cosine", "ip": "ip"},
}
VIBE_NEIGHBOURS = 100  # its statistics read the hundredth
_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True)
class GroundTruth:
    """The nearest rows of `file.base` to each query, by row number, under one of METRICS."""

    file: VectorFile
    queries: np.ndarray
    metric: str
    nearest: Nearest
    query_ids: np.ndarray | None

    def faiss_answer(self) -> tuple[np.ndarray, np.ndarray]:
        """Return faiss's D and I, with the file's own ids if it has any."""
        distances, rows = rounded(self.nearest)
        if (ids := self.file.ids) is None:
            return distances, rows
        no_id = np.array("" if ids.dtype.hasobject else -1).astype(ids.dtype)
        return distances, np.where(rows < 0, no_id, ids[rows])

    def as_arrays(self) -> Columns:
        distances, ids = self.faiss_answer()
        arrays = {"ids": ids, "distances": distances, "names": self.file.names, "query_ids": self.query_ids}
        return {name: array for name, array in arrays.items() if array is not None}

    def as_table(self) -> Columns:
        """Return one line for each neighbour that exists."""
        distances, ids = self.faiss_answer()
        found = queries, ranks = np.nonzero(self.nearest.ids >= 0)
        names = {} if self.file.names is None else {"name": self.file.names[self.nearest.ids[found]]}
        queries = queries if self.query_ids is None else self.query_ids[queries]
        return {"query": queries, "rank": ranks + 1, "id": ids[found], "distance": distances[found]} | names


Writer = Callable[[Path, GroundTruth], None]


def writer_for(out: Path, file: VectorFile, metric: str, k: int, hdf5_for: str | None, wants_ids: bool) -> Writer:
    """Return the writer of `out`'s format. Whatever would stop it raises now, before a search that may take hours."""
    suffix, others = out.suffix.lower(), f"write one of {', '.join(_COLUMNS)}"
    if suffix in _HDF5_SUFFIXES:
        if wants_ids:
            raise ValueError(f"{out}: the benchmark suites take only row numbers; leave out --ids, or {others}")
        return _hdf5_writer(metric, k, hdf5_for)
    if suffix not in (*_COLUMNS, *_RAW_WRITERS):
        raise ValueError(
            f"{out}: the output must end in one of {', '.join([*_COLUMNS, *_RAW_WRITERS, *_HDF5_SUFFIXES])}"
        )
    if hdf5_for:
        raise ValueError(f"{out}: --hdf5-for needs an output that ends in .hdf5")
    if suffix in _COLUMNS:
        write = columns_writer(out)
        return lambda path, truth: write(path, _COLUMNS[suffix](truth))
    if file.ids is not None and file.ids.dtype.hasobject:
        raise ValueError(f"{out}: ids that are text do not fit {suffix}; {others}")
    for extreme in (len(file.base) - 1,) if file.ids is None else (file.ids.min(), file.ids.max()):
        if int(extreme) not in _ID_RANGES[suffix]:
            raise ValueError(f"{out}: id {extreme} does not fit {suffix}; {others}")
    return _RAW_WRITERS[suffix]


def _write_ivecs(path: Path, truth: GroundTruth) -> None:
    ids = truth.faiss_answer()[1]
    path.write_bytes(np.insert(ids, 0, ids.shape[1], axis=1).astype("<i4").data)


def _write_bin(path: Path, truth: GroundTruth) -> None:
    """big-ann-benchmarks stores what faiss returns: squared distances, or inner products."""
    distances, ids = truth.faiss_answer()
    with path.open("wb") as stream:
        for part in (np.array(ids.shape, "<u4"), ids.astype("<u4", order="C"), distances.astype("<f4", order="C")):
            stream.write(part.data)


def _hdf5_writer(metric: str, k: int, asked: str | None) -> Writer:
    library("h5py", "writing HDF5")
    suite = asked or next(name for name, words in HDF5_WORDS.items() if metric in words)
    if metric not in HDF5_WORDS[suite]:
        raise ValueError(f"{suite} has no metric {metric}")
    if suite == "vibe" and k < VIBE_NEIGHBOURS:
        cause = f"VIBE reads the {VIBE_NEIGHBOURS}th neighbour, so it needs -k {VIBE_NEIGHBOURS} or more"
        if asked:
            raise ValueError(cause)
        warnings.warn(cause, stacklevel=2)  # the file may be meant for another reader
    return partial(_write_hdf5, suite)


def _write_hdf5(suite: str, path: Path, truth: GroundTruth) -> None:
    """Both suites store true distances, where less is nearer, and neighbours as positions in `train`."""
    base, (scores, rows), is_vibe = truth.file.base, truth.nearest, suite == "vibe"
    # Narrow types are widened, or the suites' own distances would wrap around. VIBE takes no float64.
    test = truth.queries.astype(np.float32) if is_vibe else truth.queries
    dtype = np.float32 if is_vibe else base.floats(0, 0).dtype
    sums, step = np.zeros(len(test)), max(1, _VALUES_AT_ONCE // max(base.shape[1], len(test) * is_vibe))
    with library("h5py", "writing HDF5").File(path, "w") as file:
        file.attrs.update(type="dense", distance=HDF5_WORDS[suite][truth.metric])
        file.attrs.update(dimension=base.shape[1], point_type="float")
        file["test"], file["neighbors"] = test, rows
        file["distances"] = np.where(rows < 0, np.inf, _true_distances(scores, truth.metric))
        train = file.create_dataset("train", base.shape, dtype)
        for start in range(0, len(base), step):
            train[start : start + step] = chunk = base.floats(start, start + step)
            if is_vibe:
                sums += _true_distances(_all_scores(test, chunk, truth.metric), truth.metric).sum(axis=1)
        if is_vibe:
            file["avg_distances"] = sums / len(base)  # VIBE's export of results reads it


def _true_distances(scores: np.ndarray, metric: str) -> np.ndarray:
    if metric == "l2":
        return np.sqrt(scores)
    return np.clip(1 - scores, 0, 2) if metric == "cosine" else -scores


def _all_scores(queries: np.ndarray, rows: np.ndarray, metric: str) -> np.ndarray:
    """By a matrix product, which is exact enough for an average."""
    if metric == "cosine":
        return unit_length(queries) @ unit_length(rows).T
    if metric == "ip":
        return queries.astype(np.float64) @ rows.T
    centre = rows[0].astype(np.float64)  # or far from the origin the squares would cancel
    queries, rows = queries - centre, rows - centre
    return np.maximum((queries**2).sum(axis=1)[:, None] + (rows**2).sum(axis=1) - 2 * queries @ rows.T, 0)


_COLUMNS = {".npz": GroundTruth.as_arrays, ".csv": GroundTruth.as_table, ".parquet": GroundTruth.as_table}
_RAW_WRITERS: dict[str, Writer] = {".ivecs": _write_ivecs, ".bin": _write_bin, ".ibin": _write_bin}
_HDF5_SUFFIXES = (".hdf5", ".h5")
# The largest uint32 is the -1 of a missing neighbour.
_ID_RANGES = {".ivecs": range(-(2**31), 2**31), ".bin": range(2**32 - 1), ".ibin": range(2**32 - 1)}

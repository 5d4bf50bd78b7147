"""Writes exact neighbours in the formats of the benchmark collections, each with its own convention for distances."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from adaptive_index.datafiles.contents import VectorFile, library
from adaptive_index.datafiles.metrics import unit_length
from adaptive_index.datafiles.parts import Nearest, rounded

# Each benchmark suite looks the metric of an HDF5 file up under its own word, and fails on any other.
HDF5_WORDS = {
    "ann-benchmarks": {"l2": "euclidean", "cosine": "angular"},
    "vibe": {"l2": "euclidean", "cosine": "cosine", "ip": "ip"},
}
_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True)
class GroundTruth:
    """The nearest rows of `file.base` to each query, by row number, under one of METRICS."""

    file: VectorFile
    queries: np.ndarray
    metric: str
    nearest: Nearest

    def faiss_answer(self) -> tuple[np.ndarray, np.ndarray]:
        """Return faiss's D and I, with the file's own ids if it has any."""
        distances, rows = rounded(self.nearest)
        return distances, rows if self.file.ids is None else np.where(rows < 0, -1, self.file.ids[rows])


Writer = Callable[[Path, GroundTruth], None]


def writer_for(out: Path, file: VectorFile, metric: str, hdf5_for: str | None) -> Writer:
    """Return the writer of `out`'s format. Whatever would stop it raises now, before a search that may take hours."""
    suffix = out.suffix.lower()
    if suffix in _HDF5_SUFFIXES:
        return _hdf5_writer(metric, hdf5_for)
    if suffix not in _WRITERS:
        raise ValueError(f"{out}: the output must end in one of {', '.join([*_WRITERS, *_HDF5_SUFFIXES])}")
    if hdf5_for:
        raise ValueError(f"{out}: --hdf5-for needs an output that ends in .hdf5")
    if suffix in _ID_RANGES:
        for extreme in (len(file.base) - 1,) if file.ids is None else (file.ids.min(), file.ids.max()):
            if int(extreme) not in _ID_RANGES[suffix]:
                raise ValueError(f"{out}: id {extreme} does not fit {suffix}; write .npz")
    return _WRITERS[suffix]


@contextmanager
def whole_or_not_at_all(out: Path) -> Iterator[Path]:
    """Yield a draft that replaces `out` if the block ends well. A folder that cannot be written fails at once."""
    with TemporaryDirectory(dir=out.parent, prefix=".adaptive-index-") as aside:
        yield (draft := Path(aside, out.name))
        draft.replace(out)


def _write_npz(path: Path, truth: GroundTruth) -> None:
    distances, ids = truth.faiss_answer()
    names: dict[str, Any] = {} if truth.file.names is None else {"names": truth.file.names}
    with path.open("wb") as stream:  # given a name, numpy would add ".npz" to one that ends in ".NPZ"
        np.savez(stream, ids=ids, distances=distances, **names)


def _write_ivecs(path: Path, truth: GroundTruth) -> None:
    ids = truth.faiss_answer()[1]
    path.write_bytes(np.insert(ids, 0, ids.shape[1], axis=1).astype("<i4").data)


def _write_bin(path: Path, truth: GroundTruth) -> None:
    """big-ann-benchmarks stores what faiss returns: squared distances, or inner products."""
    distances, ids = truth.faiss_answer()
    with path.open("wb") as stream:
        for part in (np.array(ids.shape, "<u4"), ids.astype("<u4", order="C"), distances.astype("<f4", order="C")):
            stream.write(part.data)


def _hdf5_writer(metric: str, suite: str | None) -> Writer:
    library("h5py", "writing HDF5")
    suite = suite or next(name for name, words in HDF5_WORDS.items() if metric in words)
    if metric not in HDF5_WORDS[suite]:
        raise ValueError(f"{suite} has no metric {metric}")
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


_WRITERS: dict[str, Writer] = {
    ".npz": _write_npz,
    ".ivecs": _write_ivecs,
    ".bin": _write_bin,
    ".ibin": _write_bin,
}
_HDF5_SUFFIXES = (".hdf5", ".h5")
# The largest uint32 is the -1 of a missing neighbour.
_ID_RANGES = {".ivecs": range(-(2**31), 2**31), ".bin": range(2**32 - 1), ".ibin": range(2**32 - 1)}

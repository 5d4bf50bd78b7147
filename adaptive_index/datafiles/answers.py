"""Writes exact neighbours in the formats of the benchmark collections, each with its own convention for distances."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from adaptive_index.datafiles.contents import Rows, VectorFile, library
from adaptive_index.datafiles.parts import Nearest, rounded

_COPIED_VALUES = 2**22  # at once, from the base into an HDF5 file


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


def writer_for(out: Path, file: VectorFile) -> Writer:
    """Return the writer of `out`'s format. Whatever would stop it raises now, before a search that may take hours."""
    suffix = out.suffix.lower()
    if suffix not in _WRITERS:
        raise ValueError(f"{out}: the output must end in one of {', '.join(_WRITERS)}")
    if _WRITERS[suffix] is _write_hdf5:
        library("h5py", "writing HDF5")
    if suffix in _ID_RANGES:
        for extreme in (len(file.base) - 1,) if file.ids is None else (file.ids.min(), file.ids.max()):
            if int(extreme) not in _ID_RANGES[suffix]:
                raise ValueError(f"{out}: id {extreme} does not fit {suffix}; write .npz")
    return _WRITERS[suffix]


def _write_npz(path: Path, truth: GroundTruth) -> None:
    distances, ids = truth.faiss_answer()
    with path.open("wb") as stream:  # given a name, numpy would add ".npz" to one that ends in ".NPZ"
        np.savez(stream, ids=ids, distances=distances)


def _write_ivecs(path: Path, truth: GroundTruth) -> None:
    ids = truth.faiss_answer()[1]
    path.write_bytes(np.insert(ids, 0, ids.shape[1], axis=1).astype("<i4").data)


def _write_bin(path: Path, truth: GroundTruth) -> None:
    """big-ann-benchmarks stores what faiss returns: squared distances, or inner products."""
    distances, ids = truth.faiss_answer()
    with path.open("wb") as stream:
        for part in (np.array(ids.shape, "<u4"), ids.astype("<u4", order="C"), distances.astype("<f4", order="C")):
            stream.write(part.data)


def _write_hdf5(path: Path, truth: GroundTruth) -> None:
    """ann-benchmarks stores true distances, where less is nearer, and neighbours as positions in `train`."""
    base, (scores, rows) = truth.file.base, truth.nearest
    if truth.metric == "l2":
        word, distances = "euclidean", np.sqrt(scores)
    elif truth.metric == "cosine":
        word, distances = "angular", np.clip(1 - scores, 0, 2)
    else:
        word, distances = "ip", -scores  # ann-benchmarks has no inner product; this is VIBE's convention
    with library("h5py", "writing HDF5").File(path, "w") as file:
        file.attrs.update(type="dense", distance=word, dimension=base.shape[1], point_type="float")
        file["test"], file["neighbors"], file["distances"] = truth.queries, rows, np.where(rows < 0, np.inf, distances)
        _copy(base, file.create_dataset("train", base.shape, base.dtype))


def _copy(base: Rows, target: np.ndarray) -> None:
    step = max(1, _COPIED_VALUES // base.shape[1])
    for start in range(0, len(base), step):
        target[start : start + step] = base[start : start + step]


_WRITERS: dict[str, Writer] = {
    ".npz": _write_npz,
    ".ivecs": _write_ivecs,
    ".bin": _write_bin,
    ".ibin": _write_bin,
    ".hdf5": _write_hdf5,
    ".h5": _write_hdf5,
}
# The largest uint32 is the -1 of a missing neighbour.
_ID_RANGES = {".ivecs": range(-(2**31), 2**31), ".bin": range(2**32 - 1), ".ibin": range(2**32 - 1)}

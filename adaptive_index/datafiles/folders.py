"""The order of a folder's files, and a folder of .npy files that hold one vector each."""

import re
import warnings
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from adaptive_index.datafiles.arrays import npy_header
from adaptive_index.datafiles.contents import Contents, FileName, Request, StoredArray, blaming


def visible_files(folder: Path) -> list[Path]:
    """Spark leaves "_SUCCESS" beside its shards, and macOS "._a.npy" beside "a.npy"."""
    paths = (path for path in folder.iterdir() if path.is_file() or path.is_symlink())
    shown = (path for path in paths if path.name[0] != "." and (path.name[0] != "_" or path.suffix == ".npy"))
    return sorted(shown, key=lambda path: (_split_at_numbers(path.stem), path.name))


def warn_of_shell_order(paths: Sequence[FileName]) -> None:
    for one, other in pairwise(map(str, paths)):
        first, second = _split_at_numbers(one), _split_at_numbers(other)
        if first[::2] == second[::2] and first > second and len(one) > len(other):
            advice = "name their folder to go by the numbers in the names"
            warnings.warn(f"{one} comes before {other}, and rows are numbered in that order; {advice}", stacklevel=2)
            break


def are_single_vectors(paths: Sequence[Path]) -> bool:
    return bool(paths) and all(_header(path)[0][:-1] in ((), (1,)) for path in paths)


def read_single_vectors(request: Request) -> Contents:
    paths = [path for path in visible_files(request.path) if path.suffix.lower() == ".npy"]
    shapes, dtypes = zip(*map(_header, paths), strict=True)
    for path, shape in zip(paths, shapes, strict=True):
        if not shape or shape[-1] != shapes[0][-1]:
            raise ValueError(f"{path.name} has shape {shape}, but {paths[0].name} has {shapes[0]}")
    dtype = np.result_type(*set(dtypes))

    def fetch(start: int, stop: int) -> np.ndarray:
        return np.array([np.load(path).ravel() for path in paths[start:stop]], dtype)

    stored = StoredArray((len(paths), shapes[0][-1]), dtype, fetch)
    return Contents({"": stored}, names=np.array([path.name for path in paths]))


def _split_at_numbers(name: str) -> list[str | int]:
    """Sorted by this, 2 comes before 10."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"(\d+)", name))]


def _header(path: Path) -> tuple[tuple[int, ...], np.dtype]:
    with blaming(str(path)), path.open("rb") as file:
        return npy_header(file, path.stat().st_size)[::2]

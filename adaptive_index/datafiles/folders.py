"""A folder of .npy files that hold one vector each."""

import re
from pathlib import Path

import numpy as np

from adaptive_index.datafiles.arrays import npy_header
from adaptive_index.datafiles.contents import Contents, Request, StoredArray, blaming


def read_folder(request: Request) -> Contents:
    # macOS leaves a hidden "._a.npy" beside "a.npy" in an archive.
    paths = [path for path in request.path.iterdir() if path.suffix.lower() == ".npy" and path.name[0] != "."]
    if not paths:
        raise ValueError("the folder holds no .npy file")
    paths.sort(key=_natural_order)
    lengths, dtypes = zip(*map(_length_and_type, paths), strict=True)
    for path, length in zip(paths, lengths, strict=True):
        if length != lengths[0]:
            raise ValueError(f"{path.name} has {length} values, but {paths[0].name} has {lengths[0]}")
    dtype = np.result_type(*set(dtypes))

    def fetch(start: int, stop: int) -> np.ndarray:
        return np.array([np.load(path).ravel() for path in paths[start:stop]], dtype)

    stored = StoredArray((len(paths), lengths[0]), dtype, fetch)
    return Contents({"": stored}, names=np.array([path.name for path in paths]))


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """2.npy comes before 10.npy."""
    parts = re.split(r"(\d+)", path.stem)
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], path.name


def _length_and_type(path: Path) -> tuple[int, np.dtype]:
    with blaming(str(path)), path.open("rb") as file:
        shape, _, dtype = npy_header(file, path.stat().st_size)
        if not shape or shape[:-1] not in ((), (1,)):
            raise ValueError(
                f"expected one vector in each file of a folder, found shape {shape}; name the files instead"
            )
    return shape[-1], dtype

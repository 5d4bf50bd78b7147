"""Formats that store whole arrays: numpy's .npy and .npz, and HDF5."""

import math
import zipfile
from functools import cache, partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from adaptive_index.datafiles.contents import Contents, Request, StoredArray, blaming, library, require_size

_READ_BYTES = 1 << 18


def read_npy(request: Request) -> Contents:
    with request.path.open("rb") as file:
        shape, _, dtype = npy_header(file, request.path.stat().st_size)
    mapped = cache(partial(np.load, request.path, mmap_mode="r"))
    return Contents({"": StoredArray(shape, dtype, lambda start, stop: mapped()[start:stop])})


def read_npz(request: Request) -> Contents:
    if not zipfile.is_zipfile(request.path):
        raise ValueError("the file is cut short, or is no .npz archive")
    archive = request.handles.enter_context(zipfile.ZipFile(request.path))
    return Contents(
        {
            member.filename.removesuffix(".npy"): _streamed(
                request.handles.enter_context(archive.open(member)), member.file_size
            )
            for member in archive.infolist()
            if member.filename.endswith(".npy")
        }
    )


def _streamed(file: IO[bytes], size: int) -> StoredArray:
    shape, by_columns, dtype = npy_header(file, size)
    body, row_bytes = file.tell(), math.prod(shape[1:]) * dtype.itemsize

    def read(start: int, count: int) -> np.ndarray:
        file.seek(body + start * row_bytes)
        return np.frombuffer(file.read(count * row_bytes), dtype)

    whole = cache(lambda: read(0, shape[0]).reshape(shape, order="F"))

    def fetch(start: int, stop: int) -> np.ndarray:
        if by_columns:  # no row is whole before the last column, so this order cannot be streamed
            return whole()[start:stop]
        return read(start, stop - start).reshape(stop - start, *shape[1:])

    def verify() -> None:
        """zipfile compares the checksum only once it has read all of a member in order."""
        file.seek(0)
        while file.read(_READ_BYTES):
            pass

    return StoredArray(shape, dtype, fetch, verify=verify)


def npy_header(file: IO[bytes], size: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    first_version = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
    try:
        shape, by_columns, dtype = read(file)
    except (SyntaxError, TypeError, TokenError) as error:  # the header is a Python literal
        raise ValueError("the header is damaged") from error
    if min(shape, default=0) < 0:
        raise ValueError(f"the header is damaged: it gives the shape {shape}")
    if not dtype.hasobject:  # objects are pickled, and never read
        require_size(size, file.tell() + math.prod(shape) * dtype.itemsize, f"shape {shape} of {dtype}")
    return shape, by_columns, dtype


def read_hdf5(request: Request) -> Contents:
    h5py = library("h5py", "reading HDF5")
    file = request.handles.enter_context(h5py.File(request.path, "r"))
    items = dict(file.items())  # links to other files too, which a visit leaves out
    file.visititems(items.__setitem__)
    if (lost := [name for name, item in items.items() if item is None]) and request.name_among(items) in (None, *lost):
        raise ValueError(f"{lost[0]!r} is a link to a file or a data set that is missing")
    metric = np.asarray(file.attrs.get("distance", "")).astype(str).item()  # some writers make bytes, or an array
    sets = {name: item for name, item in items.items() if isinstance(item, h5py.Dataset)}
    arrays = {name: StoredArray.slicing(data, verify=partial(_require_written, data)) for name, data in sets.items()}
    return Contents(arrays, metric.lower() or None)


def _require_written(data: Any) -> None:
    """HDF5 returns zeros for the parts of a data set that a writer never reached, or whose source is missing."""
    if data.is_virtual:
        for _, file_name, name, _ in (sources := data.virtual_sources()):
            here = Path(data.file.filename)
            places = (
                [here]
                if file_name == "."
                else [here.parent / file_name, Path(file_name), here.with_name(Path(file_name).name)]
            )
            if not (path := next(filter(Path.exists, places), None)):
                raise ValueError(f"{data.name!r} takes rows from {file_name}, which is missing")
            with type(data.file)(path, "r") as file, blaming(str(path)):
                _require_written(file[name])
        is_whole = sum(source.vspace.get_select_npoints() for source in sources) >= data.size
    elif data.chunks:
        declared = math.prod(-(-size // chunk) for size, chunk in zip(data.shape, data.chunks, strict=True))
        is_whole = data.id.get_num_chunks() >= declared
    else:
        is_whole = data.id.get_storage_size() > 0
    if data.size and not is_whole:
        raise ValueError(f"{data.name!r} is declared with shape {data.shape}, but was not written in full")

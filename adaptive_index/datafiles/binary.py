"""The raw formats of the benchmark collections: TEXMEX's .fvecs family, and the .fbin family of big-ann and DiskANN."""

from pathlib import Path

import numpy as np

from adaptive_index.datafiles.contents import Contents, Request, StoredArray, require_size

_BIN_HEADER_BYTES = 8


def read_vecs(dtype: str, request: Request) -> Contents:
    """Each row is its length as int32, then its values."""
    raw = np.memmap(request.path, np.uint8, "r")
    d = int.from_bytes(raw[:4].tobytes(), "little", signed=True)
    row_bytes = 4 + d * np.dtype(dtype).itemsize
    if d < 1 or len(raw) % row_bytes:
        raise ValueError(f"cut short or of another kind: {len(raw)} bytes do not make whole rows of {d} dimensions")
    records = raw.reshape(-1, row_bytes)

    def fetch(start: int, stop: int) -> np.ndarray:
        lengths = records[start:stop, :4].view("<i4")[:, 0]
        if len(odd := np.flatnonzero(lengths != d)):
            raise ValueError(f"row {start + odd[0]} claims {lengths[odd[0]]} dimensions, but row 0 has {d}")
        return records[start:stop, 4:].view(dtype)

    return Contents({"": StoredArray((len(records), d), np.dtype(dtype), fetch)})


def read_bin(dtype: str, request: Request) -> Contents:
    """The number of rows and their length as uint32, then the values."""
    n, d, body = _bin_parts(request.path)
    needed = n * d * np.dtype(dtype).itemsize
    require_size(_BIN_HEADER_BYTES + len(body), _BIN_HEADER_BYTES + needed, f"shape ({n}, {d}) of {np.dtype(dtype)}")
    return Contents({"": StoredArray.slicing(body.view(dtype).reshape(n, d))})


def read_untyped_bin(request: Request) -> Contents:
    """DiskANN names a file .bin whatever it holds, so only its size tells the type."""
    n, d, body = _bin_parts(request.path)
    if len(body) == n * d > 0:
        raise ValueError("its values are bytes, but it does not say if they are signed; give --format u8bin or i8bin")
    if len(body) == 8 * n * d > 0:
        raise ValueError("it has 8 bytes for each value, as ground truth has; expected float32 vectors")
    return read_bin("<f4", request)


def _bin_parts(path: Path) -> tuple[int, int, np.ndarray]:
    raw = np.memmap(path, np.uint8, "r")
    if len(raw) < _BIN_HEADER_BYTES:
        require_size(len(raw), _BIN_HEADER_BYTES, "the header")
    n, d = raw[:_BIN_HEADER_BYTES].view("<u4").tolist()
    return n, d, raw[_BIN_HEADER_BYTES:]

"""The files of tensor libraries: safetensors, and torch's .pt."""

import json
import pickle
import warnings
import zipfile
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from adaptive_index.datafiles.contents import Contents, Request, StoredArray, library
from adaptive_index.datafiles.pickles import copy_in_protocol_2
from adaptive_index.engine import BFLOAT16

_FLOAT8 = {"F8_E4M3": "float8_e4m3fn", "F8_E8M0": "float8_e8m0fnu"}  # the others have the same names in ml_dtypes
_FIRST_SAFE_TORCH = "2.10"  # before it, a file could get past `weights_only` (CVE-2026-24747)


def read_safetensors(request: Request) -> Contents:
    """The library checks the file. It cannot give numpy a float8, so the tensors are mapped from their offsets."""
    with library("safetensors", "reading safetensors").safe_open(request.path, "np") as file:
        names, raw = file.keys(), np.memmap(request.path, np.uint8, "r")
    body = 8 + int(raw[:8].view("<u8")[0])
    header = json.loads(raw[8:body].tobytes())
    return Contents({name: _safetensor(raw[body:], **header[name]) for name in names})


def _safetensor(body: np.ndarray, dtype: str, shape: list[int], data_offsets: list[int], **_: Any) -> StoredArray:
    values, bits = body[slice(*data_offsets)], dtype[1:]
    if dtype.startswith("F8"):
        float8 = getattr(library("ml_dtypes", "reading float8"), _FLOAT8.get(dtype, f"float{bits.lower()}"))
        return StoredArray(tuple(shape), np.dtype("f4"), StoredArray.slicing(values.view(float8).reshape(shape)).fetch)
    if dtype in ("BF16", "BOOL") or (bits.isdecimal() and int(bits) >= 8):
        kind: Any = {"BF16": BFLOAT16, "BOOL": bool}.get(dtype) or f"<{dtype[0].lower()}{int(bits) // 8}"
        return StoredArray.slicing(values.view(kind).reshape(shape))
    return StoredArray.slicing(values)  # values of fewer than 8 bits, which make no matrix here


def read_torch(request: Request) -> Contents:
    """Read a tensor, or a dictionary of them. Nothing else is unpickled, so the file runs no code."""
    torch = library("torch", "reading a .pt file")
    if torch.__version__ < _FIRST_SAFE_TORCH:
        raise ImportError(f"reading a .pt file safely needs torch {_FIRST_SAFE_TORCH} or later: pip install -U torch")
    try:
        saved, verify = _load(torch, request.path, is_archive=True), partial(_verify_archive, request.path)
    except RuntimeError:  # torch maps no file in the format of its versions before 1.6
        saved, verify = _load(torch, request.path, is_archive=False), None
    items = saved if isinstance(saved, Mapping) else {"": saved}
    arrays = {str(name): _torch_tensor(torch, item, verify) for name, item in items.items() if torch.is_tensor(item)}
    if not arrays:
        raise ValueError(f"expected a tensor or a dictionary of tensors, found a {type(saved).__name__} without one")
    if isinstance(ids := items.get(request.ids), list):
        arrays[str(request.ids)] = StoredArray.slicing(np.fromiter(ids, object))
    return Contents(arrays)


def _load(torch: Any, path: Path, is_archive: bool) -> Any:
    load = partial(torch.load, map_location="cpu", weights_only=True)
    try:
        with warnings.catch_warnings(action="ignore"):  # torch warns of any protocol but 2
            try:
                return load(path, mmap=is_archive)
            except pickle.UnpicklingError:
                with path.open("rb") as file, TemporaryFile() as copy:
                    copy_in_protocol_2(file, copy, is_archive)
                    copy.seek(0)
                    return load(copy, mmap=False)
    except pickle.UnpicklingError:  # its message advises loading the file unsafely
        raise ValueError("it holds more than tensors, and loading that could run code; save the tensor alone") from None


def _torch_tensor(torch: Any, tensor: Any, verify: Any) -> StoredArray:
    """Nothing is converted before it is fetched, so that an odd tensor does not stop the others from being read."""
    name = str(tensor.dtype).removeprefix("torch.")
    is_known = name in np.sctypeDict and not name.startswith(("float8", "float4", "bfloat"))
    dtype = BFLOAT16 if name == "bfloat16" else np.dtype(name if is_known else "c8" if tensor.is_complex() else "f4")
    whole = cache(tensor.dequantize if tensor.is_quantized else lambda: tensor.detach().to_dense())

    def fetch(start: int, stop: int) -> np.ndarray:
        rows = whole()[start:stop]
        if dtype == BFLOAT16:
            return rows.view(torch.int16).numpy().view(BFLOAT16)
        return (rows if is_known else rows.float()).numpy()

    return StoredArray(() if tensor.is_nested else tuple(tensor.shape), dtype, fetch, (), verify)


def _verify_archive(path: Path) -> None:
    """torch leaves the checksums unread when it maps a file. It can be told to write them as 0."""
    with zipfile.ZipFile(path) as archive:
        if any(member.CRC for member in archive.infolist()) and (member := archive.testzip()):
            raise ValueError(f"the file is damaged: the checksum of {member!r} does not match")

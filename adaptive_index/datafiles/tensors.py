"""The files of tensor libraries: safetensors, and torch's .pt."""

import pickle
import zipfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from adaptive_index.datafiles.contents import Contents, Request, StoredArray, library
from adaptive_index.engine import BFLOAT16

_SAFETENSORS_TYPES: dict[str, Any] = {
    "BF16": BFLOAT16,
    "F16": "f2",
    "F64": "f8",
    "I8": "i1",
    "I32": "i4",
    "I64": "i8",
    "U8": "u1",
    "U32": "u4",
    "U64": "u8",
    "C64": "c8",
}  # float32 holds all others
_FIRST_SAFE_TORCH = "2.6"  # before it, a file could get past `weights_only` (CVE-2025-32434)


def read_safetensors(request: Request) -> Contents:
    safetensors = library("safetensors", "reading safetensors")
    file = request.handles.enter_context(safetensors.safe_open(request.path, "np"))
    return Contents({name: _safetensor(file.get_slice(name)) for name in file.keys()})  # noqa: SIM118 (it is no dict)


def _safetensor(tensor: Any) -> StoredArray:
    dtype = np.dtype(_SAFETENSORS_TYPES.get(tensor.get_dtype(), "f4"))

    def fetch(start: int, stop: int) -> np.ndarray:
        if dtype != BFLOAT16:
            return tensor[start:stop]
        library("ml_dtypes", "reading bfloat16")  # importing it adds the type to numpy
        return tensor[start:stop].view(BFLOAT16)

    return StoredArray(tuple(tensor.get_shape()), dtype, fetch)


def read_torch(request: Request) -> Contents:
    """Read a tensor, or a dictionary of them. Nothing else is unpickled, so the file runs no code."""
    torch = library("torch", "reading a .pt file")
    if torch.__version__ < _FIRST_SAFE_TORCH:
        raise ImportError(f"reading a .pt file safely needs torch {_FIRST_SAFE_TORCH} or later: pip install -U torch")
    is_archive = zipfile.is_zipfile(request.path)  # the format before torch 1.6 is none, and cannot be mapped
    try:
        saved = torch.load(request.path, "cpu", weights_only=True, mmap=is_archive)
    except pickle.UnpicklingError:  # its message advises loading the file unsafely
        raise ValueError("it holds more than tensors, and loading that could run code; save the tensor alone") from None
    items = saved if isinstance(saved, Mapping) else {"": saved}
    verify = partial(_verify_archive, request.path) if is_archive else None
    arrays = {str(name): _torch_tensor(torch, item, verify) for name, item in items.items() if torch.is_tensor(item)}
    if not arrays:
        raise ValueError(f"expected a tensor or a dictionary of tensors, found a {type(saved).__name__} without one")
    return Contents(arrays)


def _torch_tensor(torch: Any, tensor: Any, verify: Any) -> StoredArray:
    def as_array(values: Any) -> np.ndarray:
        if values.dtype == torch.bfloat16:
            return values.view(torch.int16).numpy().view(BFLOAT16)
        is_float8 = values.is_floating_point() and values.element_size() == 1
        return (values.float() if is_float8 else values).numpy()

    dtype = as_array(torch.empty(0, dtype=tensor.dtype)).dtype
    return StoredArray(
        tuple(tensor.shape), dtype, lambda start, stop: as_array(tensor.detach()[start:stop]), (), verify
    )


def _verify_archive(path: Path) -> None:
    """torch leaves the checksums unread when it maps a file. It can be told to write them as 0."""
    with zipfile.ZipFile(path) as archive:
        if any(member.CRC for member in archive.infolist()) and (member := archive.testzip()):
            raise ValueError(f"the file is damaged: the checksum of {member!r} does not match")

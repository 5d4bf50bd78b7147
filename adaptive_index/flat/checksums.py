"""The CRC-32 of many bytes, computed in pieces on several threads."""

import zlib
from collections.abc import Iterable, Iterator
from functools import cache, reduce
from typing import NamedTuple

import faiss
import numpy as np

from adaptive_index.engine.runtime import threads

_PIECE = 1 << 23  # bytes
# A CRC is a polynomial over two elements, whose constant term is the highest bit.
_MODULUS, _X_TO_THE_8 = 0xEDB88320, 1 << 23


class Summed(NamedTuple):
    """Stands for bytes that are not at hand any longer."""

    checksum: int
    size: int

    @classmethod
    def of(cls, data: bytes | memoryview) -> "Summed":
        return cls(zlib.crc32(data), len(data))


Part = np.ndarray | Summed  # an array is a contiguous vector of bytes


def checksum_of(parts: Iterable[Part]) -> int:
    """Return what `zlib.crc32` would for all the parts, one after another."""
    pieces = list(_pieces(parts))
    size = sum(piece.size for piece in pieces)
    thread_count = min(faiss.omp_get_max_threads(), 1 + size // _PIECE)
    return reduce(_extended, threads.run(_summed, pieces, thread_count, threads.new_stop_flag()), 0)


def _pieces(parts: Iterable[Part]) -> Iterator[Part]:
    for part in parts:
        if isinstance(part, Summed):
            yield part
        else:
            yield from (part[start : start + _PIECE] for start in range(0, len(part), _PIECE))


def _summed(piece: Part) -> Summed:
    return piece if isinstance(piece, Summed) else Summed.of(piece.data)


def _extended(checksum: int, piece: Summed) -> int:
    """Each byte that follows multiplies a CRC by x to the 8."""
    for bit in range(piece.size.bit_length()):
        if piece.size >> bit & 1:
            checksum = _product(checksum, _factor(bit))
    return checksum ^ piece.checksum


@cache
def _factor(bit: int) -> int:
    """Return what `2 ** bit` bytes multiply a CRC by."""
    return _product(_factor(bit - 1), _factor(bit - 1)) if bit else _X_TO_THE_8


def _product(left: int, right: int) -> int:
    product = 0
    for bit in reversed(range(32)):
        if left >> bit & 1:
            product ^= right
        right = right >> 1 ^ (_MODULUS if right & 1 else 0)
    return product

"""The normalised compression distance between texts."""

import bz2
import lzma
import zlib
from collections.abc import Callable, Sequence

import numpy as np

# With each, the longest text that it can still recall on meeting it again. Past that, equal texts look unrelated.
COMPRESSORS: dict[str, tuple[Callable[[bytes], bytes], int]] = {
    "zlib": (zlib.compress, 32_000),
    "bz2": (bz2.compress, 400_000),
    "lzma": (lzma.compress, 8_000_000),
}


def ncd(X: Sequence[str | bytes], Y: Sequence[str | bytes] | None = None, *, compressor: str = "zlib") -> np.ndarray:
    """Return the distance from each text of X to each of Y (by default X), for use with metric="precomputed".

    With C the compressed size, the normalised compression distance is (C(xy) - min(C(x), C(y))) / max(C(x), C(y)).
    That is not quite symmetric, and not quite 0 for equal texts.

    Args:
        X: A list or a single column of texts, each str or bytes.
        Y: The same for the other side, or None for X.
        compressor: "zlib", "bz2" or "lzma". They take texts of up to 32,000, 400,000 and 8,000,000 bytes.

    Returns:
        A float64 array of shape (len(X), len(Y)).

    Raises:
        ValueError: An item is no text, or is too long for the compressor.
    """
    if compressor not in COMPRESSORS:
        raise ValueError(f"compressor must be one of {list(COMPRESSORS)}, not {compressor!r}.")
    compress = COMPRESSORS[compressor][0]
    firsts = _as_bytes(X, "X", compressor)
    seconds = firsts if Y is None else _as_bytes(Y, "Y", compressor)
    first_sizes = np.array([len(compress(x)) for x in firsts])[:, None]
    second_sizes = np.array([len(compress(y)) for y in seconds])
    joined = np.fromiter((len(compress(x + y)) for x in firsts for y in seconds), np.float64)
    extra = joined.reshape(len(firsts), len(seconds)) - np.minimum(first_sizes, second_sizes)
    # A compressor can do better on the pair than on either part, and a distance must not be negative.
    return np.maximum(extra, 0) / np.maximum(first_sizes, second_sizes)


def _as_bytes(texts: Sequence[str | bytes], name: str, compressor: str) -> list[bytes]:
    column = np.asarray(texts, object)
    if column.ndim == 0 or column.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must be a list or a single column of texts, but has shape {column.shape}.")
    encoded, limit = [], COMPRESSORS[compressor][1]
    for row, text in enumerate(column.ravel()):
        if not isinstance(text, str | bytes):
            raise ValueError(f"Row {row} of {name} is {text!r}, not str or bytes.")
        encoded.append(text.encode(errors="surrogatepass") if isinstance(text, str) else text)
        if len(encoded[-1]) > limit:
            limits = ", ".join(f"{other} {most:,}" for other, (_, most) in COMPRESSORS.items())
            raise ValueError(
                f"Row {row} of {name} has {len(encoded[-1]):,} bytes, too many for {compressor}. Limits: {limits}."
            )
    return encoded

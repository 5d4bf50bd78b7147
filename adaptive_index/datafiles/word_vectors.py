"""GloVe's format, with a word and its values on each line, and word2vec's, which starts with the two sizes."""

import mmap
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

import numpy as np

from adaptive_index.datafiles.binary import read_untyped_bin
from adaptive_index.datafiles.cells import SAMPLE_ROWS, vector_of, whole_numbers
from adaptive_index.datafiles.contents import Contents, Request, StoredArray
from adaptive_index.datafiles.delimited import read_delimited

Line = tuple[int, list[str]]  # its number from 1, and its fields

_SIZES = re.compile(rb"(?:\xef\xbb\xbf)?\s*(\d+)[ \t]+(\d+)[ \t]*[\r\n]")
_FLOAT = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE).fullmatch
_WORD = re.compile(rb"(?:[!-~]|[\xc2-\xf4][\x80-\xbf]{1,3}){0,99} ")  # in UTF-8


def read_glove(request: Request) -> Contents:
    def values() -> Iterator[Line]:
        """The word may be a phrase, so further fields belong to it up to the first number."""
        for number, fields in _lines(request):
            yield number, fields[next((i for i in range(1, len(fields)) if _FLOAT(fields[i])), len(fields)) :]

    return Contents({"": _matrix(values(), d=len(next(values(), (0, []))[1]))})


def read_word2vec(request: Request) -> Contents:
    if not (sizes := _sizes(request)):
        raise ValueError("the first line should give the numbers of words and dimensions; else use --format glove")
    (n, d), sample = sizes, [fields for _, fields in islice(_lines(request), 1, SAMPLE_ROWS)]
    starts_as_text = sample and len(sample[0]) > d and all(map(_FLOAT, sample[0][-d:]))
    if not starts_as_text and not {".vec", ".txt"} & set(map(str.lower, request.path.suffixes[-2:])):
        return Contents({"": _binary_vectors(request, n, d)})
    # A word may end in a number, but a fraction at the end of every word is a further value.
    if sample and all(len(fields) > d + 1 and _FLOAT(fields[-d - 1]) and "." in fields[-d - 1] for fields in sample):
        raise ValueError(f"the first line promises {d} dimensions, but the other lines have more values")
    lines = islice(_lines(request, word_may_be_blank=True), 1, None)
    if (vectors := _matrix(((number, fields[1:][-d:]) for number, fields in lines), d)).shape != (n, d):
        raise ValueError(f"the first line promises shape {(n, d)}, but the file holds {vectors.shape}")
    return Contents({"": vectors})


def read_bin(request: Request) -> Contents:
    return read_word2vec(request) if _sizes(request) else read_untyped_bin(request)


def read_txt(request: Request) -> Contents:
    """Read either kind of word vectors, or a table."""
    sample = [fields for _, fields in islice(_lines(request), SAMPLE_ROWS)]
    if len(sample) > 1 and (sizes := _sizes(request)) and (len(sample[1]) != 2 or sizes[1] == 1):
        return read_word2vec(request)
    if not sample or len(sample[0]) < 2 or not all(map(_FLOAT, sample[0][1:])):
        return read_delimited(",", request)
    if whole_numbers(words := [fields[0] for fields in sample]):
        raise ValueError("each line starts with an integer; use --format glove if it is a label, or else --format csv")
    names = whole_numbers(sample[0][1:])  # as in the header "country 2019 2020", about which a table's reader asks
    may_be_names = len(names) > 1 and names == sorted(set(names)) and (names[0] >= 1900 or "." in str(sample[1:]))
    is_table = 2 * sum(bool(_FLOAT(word.rstrip(",;"))) for word in words) > len(words) or request.header is not None
    return read_delimited(",", request) if is_table or may_be_names else read_glove(request)


def _binary_vectors(request: Request, n: int, d: int) -> StoredArray:
    """Each key is followed by a space and its float32 values, and in the original tool's files by a line end."""
    with request.binary() as file:
        is_packed = request.path.suffix.lower() == ".gz"
        data = file.read() if is_packed else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def likelihood(start: int) -> tuple[bool, ...]:
        """Bytes that are read out of step make values of wild sizes, and leave no clean key behind them."""
        if (end := start + 4 * d) > len(data):
            return ()
        values = np.frombuffer(data, "<f4", d, start)
        wildness = np.abs(np.frexp(values)[1]).max() if np.isfinite(values).all() else np.inf
        is_clean = data[end : end + 1] in (b"", b"\n") or _WORD.match(data, end)
        return wildness < 50, bool(is_clean), wildness < 20

    starts, end = [], data.find(b"\n") + 1
    for word in range(n):
        spaces = [data.find(b" ", end) + 1]
        while further := _WORD.match(data, spaces[-1]):  # a key may have spaces of its own, as in "New York"
            spaces.append(further.end())
        starts.append(spaces[0] if len(spaces) == 1 else max(spaces, key=likelihood))
        if not spaces[0] or (end := starts[-1] + 4 * d) > len(data):
            raise ValueError(f"the file is cut short: the first line promises {n} words, found {word}")
    if data[end : end + 3] not in (b"", b"\n", b"\r\n"):
        raise ValueError(f"the file is too long for {n} words of {d} dimensions, which the first line promises")

    def fetch(start: int, stop: int) -> np.ndarray:
        return np.frombuffer(b"".join(data[at : at + 4 * d] for at in starts[start:stop]), "<f4").reshape(-1, d)

    return StoredArray((n, d), np.dtype(np.float32), fetch)


def _matrix(lines: Iterable[Line], d: int) -> StoredArray:
    vectors = (vector_of(fields, d, partial("line {}".format, number)) for number, fields in lines)
    return StoredArray.slicing(np.fromiter(vectors, np.dtype((np.float32, (max(d, 1),)))))


def _sizes(request: Request) -> tuple[int, int] | None:
    with request.binary() as file:
        sizes = _SIZES.match(file.read(64))
    return (int(sizes[1]), int(sizes[2])) if sizes else None


def _lines(request: Request, word_may_be_blank: bool = False) -> Iterator[Line]:
    with request.text() as file:
        for number, line in enumerate(file, 1):
            # Not `split()`: published vocabularies have words made of no-break spaces and other Unicode blanks.
            if fields := list(filter(None, line.rstrip("\n").replace("\t", " ").split(" "))):
                yield number, ["", *fields] if word_may_be_blank and line[0] in " \t" else fields

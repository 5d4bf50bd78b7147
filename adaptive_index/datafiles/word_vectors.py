"""GloVe's format, with a word and its values on each line, and word2vec's, which starts with the two sizes."""

import mmap
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise

import numpy as np

from adaptive_index.datafiles.columns import YEARS
from adaptive_index.datafiles.contents import Contents, Request, StoredArray
from adaptive_index.datafiles.delimited import read_table
from adaptive_index.datafiles.text import SAMPLE_LINES, Line, is_float, is_integer, matrix, open_text

WORD2VEC_HEADER = re.compile(rb"(\d+) (\d+) ?\r?\n")


def read_glove(request: Request) -> Contents:
    def values() -> Iterator[Line]:
        """The word may be a phrase, so further fields belong to it up to the first number."""
        for number, fields in _lines(request):
            first = next((i for i in range(1, len(fields)) if is_float(fields[i])), len(fields))
            yield number, fields[first:]

    return Contents({"": matrix(values(), np.float32)})


def read_word2vec(request: Request) -> Contents:
    header, *sample = [fields for _, fields in islice(_lines(request), SAMPLE_LINES)] or [()]
    if not _is_header(header):
        raise ValueError(
            "the first line should give the numbers of words and dimensions; without it, use --format glove"
        )
    n, d = map(int, header)
    starts_as_text = bool(sample) and len(sample[0]) > d and all(map(is_float, sample[0][-d:]))
    if not starts_as_text and request.path.suffix.lower() not in (".vec", ".txt"):
        return Contents({"": _binary_vectors(request, n, d)})
    # A word may end in a number, but a fraction at the end of every word is a further value.
    if sample and all(len(fields) > d + 1 and _is_fraction(fields[-d - 1]) for fields in sample):
        raise ValueError(f"the first line promises {d} dimensions, but the other lines have more values")

    def values() -> Iterator[Line]:
        for number, fields in islice(_lines(request, word_may_be_blank=True), 1, None):
            if len(fields) <= d:
                raise ValueError(f"line {number} has {len(fields) - 1} values, but the first line promises {d}")
            yield number, fields[len(fields) - d :]

    vectors = matrix(values(), np.float32)
    if vectors.shape != (n, d):
        raise ValueError(f"the first line promises shape {(n, d)}, but the file holds {vectors.shape}")
    return Contents({"": vectors})


def _binary_vectors(request: Request, n: int, d: int) -> StoredArray:
    """Each word is followed by a space and its float32 values, and in the original tool's files by a line end."""
    with request.path.open("rb") as file:
        data = request.handles.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    def find_starts() -> Iterator[int]:
        end = data.find(b"\n") + 1
        for word in range(n):
            start = data.find(b" ", end) + 1
            end = start + 4 * d
            if not start or end > len(data):
                raise ValueError(f"the file is cut short: the first line promises {n} words, found {word}")
            yield start
        if data[end : end + 3] not in (b"", b"\n", b"\r\n"):
            raise ValueError(f"the file is too long for {n} words of {d} dimensions, which the first line promises")

    starts = np.fromiter(find_starts(), np.int64)

    def fetch(start: int, stop: int) -> np.ndarray:
        values = b"".join(data[first : first + 4 * d] for first in starts[start:stop].tolist())
        return np.frombuffer(values, "<f4").reshape(stop - start, d)

    return StoredArray((n, d), np.dtype(np.float32), fetch)


def read_text(request: Request) -> Contents:
    """Read a .txt file, which may hold either kind of word vectors or a table of numbers."""
    sample = [fields for _, fields in islice(_lines(request), SAMPLE_LINES)]
    if len(sample) > 1 and _is_header(sample[0]) and (len(sample[1]) != 2 or int(sample[0][1]) == 1):
        return read_word2vec(request)
    if not sample or len(sample[0]) < 2 or not all(map(is_float, sample[0][1:])):
        return read_table(",", request)
    words = [fields[0] for fields in sample]
    if all(map(is_integer, words)):
        raise ValueError("each line starts with an integer; use --format glove if it is a label, or else --format csv")
    numbers = sum(is_float(word.rstrip(",;")) for word in words)
    is_table = 2 * numbers > len(words) or request.header is not None or _may_be_names(sample)
    return read_table(",", request) if is_table else read_glove(request)


def _may_be_names(sample: Sequence[Sequence[str]]) -> bool:
    """Whether the first line could be a header such as "country 2019 2020", about which a table's reader asks."""
    first, *others = sample
    numbers = [int(field) for field in first[1:] if is_integer(field)]
    rises = len(numbers) == len(first) - 1 > 1 and all(low < high for low, high in pairwise(numbers))
    return rises and (numbers[0] in YEARS or any(map(_is_fraction, chain(*others))))


def _is_header(fields: Iterable[str]) -> bool:
    return [field.isdecimal() for field in fields] == [True, True]


def _is_fraction(field: str) -> bool:
    return is_float(field) and not is_integer(field)


def _lines(request: Request, word_may_be_blank: bool = False) -> Iterator[Line]:
    with open_text(request) as file:
        for number, line in enumerate(file, 1):
            # Not `split()`: published vocabularies have words made of no-break spaces and other Unicode blanks.
            fields = list(filter(None, line.rstrip("\n").replace("\t", " ").split(" ")))
            if fields:
                yield number, ["", *fields] if word_may_be_blank and line[0] in " \t" else fields

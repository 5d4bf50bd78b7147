"""GloVe's text format, with a word and its values on each line, and word2vec's, which starts with the two sizes."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from adaptive_index.datafiles.contents import Contents, Request
from adaptive_index.datafiles.delimited import read_table
from adaptive_index.datafiles.text import SAMPLE_LINES, Line, is_integer, is_number, matrix, open_text


def read_glove(request: Request) -> Contents:
    return Contents({"": matrix(_values(_lines(request)), np.float32)})


def read_word2vec(request: Request) -> Contents:
    lines = _lines(request)
    _, header = next(lines, (1, ()))
    if not _is_header(header):
        raise ValueError(
            "the first line should give the numbers of words and dimensions; without it, use --format glove"
        )
    promised = tuple(map(int, header))
    vectors = matrix(_values(lines), np.float32)
    if vectors.shape != promised:
        raise ValueError(f"the first line promises shape {promised}, but the file holds {vectors.shape}")
    return Contents({"": vectors})


def read_text(request: Request) -> Contents:
    """Read a .txt file, which may hold either kind of word vectors or a table of numbers."""
    sample = [fields for _, fields in islice(_lines(request), SAMPLE_LINES)]
    if len(sample) > 1 and _is_header(sample[0]) and (len(sample[1]) != 2 or int(sample[0][1]) == 1):
        return read_word2vec(request)
    if not sample or len(sample[0]) < 2 or not all(map(is_number, sample[0][1:])):
        return read_table(",", request)
    words = [fields[0] for fields in sample]
    if all(map(is_integer, words)):
        raise ValueError("each line starts with an integer; use --format glove if it is a label, or else --format csv")
    numbers = sum(is_number(word.rstrip(",;")) for word in words)
    return read_table(",", request) if 2 * numbers > len(words) else read_glove(request)


def _is_header(fields: Iterable[str]) -> bool:
    return [field.isdecimal() for field in fields] == [True, True]


def _lines(request: Request) -> Iterator[Line]:
    with open_text(request) as file:
        for number, line in enumerate(file, 1):
            # Not `split()`: published vocabularies have words made of no-break spaces and other Unicode blanks.
            fields = list(filter(None, line.rstrip("\n").replace("\t", " ").split(" ")))
            if fields:
                yield number, fields


def _values(lines: Iterator[Line]) -> Iterator[Line]:
    """Drop each line's word. It may be a phrase, so further fields belong to it up to the first number."""
    for number, fields in lines:
        first = next((i for i in range(1, len(fields)) if is_number(fields[i])), len(fields))
        yield number, fields[first:]

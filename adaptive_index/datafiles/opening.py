"""Tells a file's format, opens it without loading it, and picks the arrays that hold the base and the queries."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from adaptive_index.datafiles import (
    arrays,
    binary,
    delimited,
    flat_index,
    folders,
    json_lines,
    parquet,
    tensors,
    word_vectors,
)
from adaptive_index.datafiles.contents import (
    Contents,
    Request,
    Rows,
    Stamp,
    StoredArray,
    VectorFile,
    blaming,
    listed,
    stamp,
)

FileName = str | os.PathLike[str]
Reader = Callable[[Request], Contents]

# A format's name is also its suffix.
READERS: dict[str, Reader] = {
    "npy": arrays.read_npy,
    "npz": arrays.read_npz,
    "hdf5": arrays.read_hdf5,
    "safetensors": tensors.read_safetensors,
    "pt": tensors.read_torch,
    "parquet": parquet.read_parquet,
    "fvecs": partial(binary.read_vecs, "<f4"),
    "bvecs": partial(binary.read_vecs, "u1"),
    "ivecs": partial(binary.read_vecs, "<i4"),
    "fbin": partial(binary.read_bin, "<f4"),
    "u8bin": partial(binary.read_bin, "u1"),
    "i8bin": partial(binary.read_bin, "i1"),
    "csv": partial(delimited.read_table, ","),
    "tsv": partial(delimited.read_table, "\t"),
    "jsonl": json_lines.read_json_lines,
    "glove": word_vectors.read_glove,
    "word2vec": word_vectors.read_word2vec,
}
FORMATS = tuple(READERS)
_OTHER_SUFFIXES = {"h5": "hdf5", "pq": "parquet", "vec": "word2vec", "pth": "pt", "ndjson": "jsonl"}
_MAGIC_BYTES = 32
_QUERIES_OF = {"base": "queries", "train": "test"}  # the usual names of a base, and of the queries that go with it


@dataclass(frozen=True)
class FileOptions:
    """What the user says about the files.

    Attributes:
        format: One of FORMATS.
        array: The array or columns of the base.
        query_array: Those of the queries.
        header: Whether a table's first line is a header.
        decimal: A table's decimal mark.
    """

    format: str | None = None
    array: str | None = None
    query_array: str | None = None
    header: bool | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise ValueError(f"unknown format {self.format!r}; the known ones are {', '.join(FORMATS)}")
        if self.header is not None and not isinstance(self.header, bool):  # to pandas, header=0 means that there is one
            raise ValueError(f"header must be True, False or None, not {self.header!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.', ',' or None, not {self.decimal!r}")

    def divided(self, base: Sequence[FileName], queries: FileName) -> tuple["FileOptions", "FileOptions"]:
        """Return the options for a base and for a file of queries.

        The format is meant for the base, and for queries with the same suffix. Where only the queries' name fails to
        tell its format, it is meant for them alone.
        """
        for_queries = not _named_format(queries) or _suffix(queries) in map(_suffix, base)
        for_base = bool(_named_format(queries)) or not all(map(_named_format, base))
        return (
            replace(self, format=self.format if for_base else None, query_array=None),
            replace(self, format=self.format if for_queries else None),
        )


NO_OPTIONS = FileOptions()


@contextmanager
def open_vectors(
    path: FileName, options: FileOptions = NO_OPTIONS, verified: Stamp | None = None
) -> Iterator[VectorFile]:
    """Open a file of vectors. One that is damaged, empty or unknown raises ValueError with its name and the cause.

    `verified` is its stamp from before an earlier opening. It must not have changed, and is not read through again.
    """
    with _opened(Path(path), options) as contents:
        with blaming(str(path)):
            if verified and stamp(path) != verified:
                raise ValueError("the file has changed since it was opened")
            base, queries = _base_and_queries(contents.arrays, options)
            vectors = VectorFile(
                _rows(path, contents, base, verify=not verified),
                None if queries is None else _rows(path, contents, queries, verify=not verified, may_be_flat=True),
                contents.metric,
                contents.ids,
                contents.layouts,
                contents.names,
                contents.normalises_queries,
            )
        yield vectors


@contextmanager
def open_queries(path: FileName, options: FileOptions = NO_OPTIONS) -> Iterator[Rows]:
    """Open the queries that a file sets apart, or else its vectors. A 1-D array is one query."""
    with _opened(Path(path), replace(options, array=options.query_array or options.array)) as contents:
        with blaming(str(path)):
            found = contents.arrays
            usual = [name for name in (*_QUERIES_OF.values(), options.array, *_QUERIES_OF) if name in found]
            name = options.query_array or (usual[0] if usual else None)
            if name is None:
                name = _only(_candidates(found, 2) or _candidates(found, 1), found, "--query-array")
            queries = _rows(path, contents, _present(name, found), verify=True, may_be_flat=True)
        yield queries


def _suffix(path: FileName) -> str:
    """big-ann-benchmarks names the first N rows of `base.fbin` `base.fbin.crop_nb_N`."""
    return Path(re.sub(r"\.crop_nb_\d+$", "", Path(path).name.lower())).suffix.removeprefix(".")


def _named_format(path: FileName) -> str | None:
    suffix = _suffix(path)
    return suffix if suffix in READERS else _OTHER_SUFFIXES.get(suffix)


@contextmanager
def _opened(path: Path, options: FileOptions) -> Iterator[Contents]:
    read = folders.read_folder if path.is_dir() else _reader(path, options.format)
    with ExitStack() as handles:
        with blaming(str(path)):
            contents = read(Request(path, handles, options.array, options.header, options.decimal))
        yield contents


def _reader(path: Path, format: str | None) -> Reader:
    with path.open("rb") as file, blaming(str(path)):
        if not (magic := file.read(_MAGIC_BYTES)):
            raise ValueError("the file is empty")
        if not file.seekable():
            raise ValueError("a pipe cannot be read twice; save the vectors to a file")
        if magic.startswith(flat_index.TAGS):
            return flat_index.read_flat_index
        if format := format or _named_format(path):
            return READERS[format]
        # Several formats share each of these suffixes, so the contents decide.
        if _suffix(path) == "txt":
            return word_vectors.read_text
        if _suffix(path) == "bin":
            return word_vectors.read_word2vec if word_vectors.WORD2VEC_HEADER.match(magic) else binary.read_untyped_bin
        known = ", ".join(FORMATS)
        raise ValueError(f"unknown kind of file, and not a faiss flat index; name it with --format: {known}")


def _base_and_queries(found: Mapping[str, StoredArray], options: FileOptions) -> tuple[str, str | None]:
    base = options.array or next((name for name in _QUERIES_OF if name in found), None)
    if base is None:
        matrices = _candidates(found, 2)
        others = [name for name in matrices if name not in (options.query_array, *_QUERIES_OF.values())]
        base = _only(others or matrices, found, "--array")
    if options.query_array:
        return _present(base, found), _present(options.query_array, found)
    usual = [_QUERIES_OF[base]] if base in _QUERIES_OF else _QUERIES_OF.values()
    return _present(base, found), next((name for name in usual if name in found and name != base), None)


def _candidates(found: Mapping[str, StoredArray], dimensions: int) -> list[str]:
    return [name for name, array in found.items() if len(array.shape) == dimensions and array.holds_real_numbers]


def _only(candidates: list[str], found: Mapping[str, StoredArray], option: str) -> str:
    if len(candidates) > 1:
        raise ValueError(f"{listed(candidates)} could each hold the vectors; choose one with {option}")
    if not candidates and len(found) != 1:
        raise ValueError(f"expected a matrix of real numbers, found {listed(list(found))}")
    return next(iter(candidates or found))  # a lone array that will not do is refused later, with the reason


def _present(name: str, found: Mapping[str, StoredArray]) -> str:
    """The one array of a format that has no names goes by any name, so that such files mix with others."""
    if name not in found and list(found) != [""]:
        raise ValueError(f"there is no array or column {name!r}; found {listed(list(found))}")
    return name if name in found else ""


def _as_matrix(array: StoredArray) -> StoredArray:
    if len(array.shape) != 1:
        return array
    return replace(array, shape=(1, *array.shape), fetch=lambda start, stop: array.fetch(0, array.shape[0])[None])


def _rows(path: FileName, contents: Contents, name: str, verify: bool, may_be_flat: bool = False) -> Rows:
    array = _as_matrix(contents.arrays[name]) if may_be_flat else contents.arrays[name]
    if not array.holds_real_numbers:
        raise ValueError(f"expected real numbers, found {'Python objects' if array.dtype.hasobject else array.dtype}")
    if verify and array.verify:
        array.verify()
    if len(array.shape) != 2 or (array.shape[0] and not array.shape[1]):
        hint = "; for .npy files of one vector each, name their folder" * (len(array.shape) == 1)
        raise ValueError(f"expected one vector a row, found an array of shape {array.shape}{hint}")
    if contents.names is not None:
        return Rows(str(path), array, f"the files {listed(contents.names.tolist(), 6)}")
    return Rows(str(path), array, name and repr(name))

"""Tells a file's format, opens it without loading it, and picks the array that holds the base or the queries."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from adaptive_index.datafiles import arrays, binary, delimited, flat_index, folders, records, tensors, word_vectors
from adaptive_index.datafiles.contents import (
    QUERIES_OF,
    Contents,
    FileName,
    FileOptions,
    Request,
    Rows,
    StoredArray,
    VectorFile,
    absent,
    blaming,
    listed,
)
from adaptive_index.datafiles.ids import ids_of
from adaptive_index.datafiles.parquet import read_parquet

Reader = Callable[[Request], Contents]

# A format's name is also its suffix.
READERS: dict[str, Reader] = {
    "npy": arrays.read_npy,
    "npz": arrays.read_npz,
    "hdf5": arrays.read_hdf5,
    "safetensors": tensors.read_safetensors,
    "pt": tensors.read_torch,
    "parquet": read_parquet,
    "fvecs": partial(binary.read_vecs, "<f4"),
    "bvecs": partial(binary.read_vecs, "u1"),
    "ivecs": partial(binary.read_vecs, "<i4"),
    "fbin": partial(binary.read_bin, "<f4"),
    "u8bin": partial(binary.read_bin, "u1"),
    "i8bin": partial(binary.read_bin, "i1"),
    "csv": partial(delimited.read_delimited, ","),
    "tsv": partial(delimited.read_delimited, "\t"),
    "jsonl": records.read_records,
    "glove": word_vectors.read_glove,
    "word2vec": word_vectors.read_word2vec,
}
FORMATS = tuple(READERS)
NO_OPTIONS = FileOptions()
_OTHER_SUFFIXES = {"h5": "hdf5", "pq": "parquet", "vec": "word2vec", "pth": "pt", "ndjson": "jsonl"}
# Files of other kinds have these suffixes too.
_VAGUE: dict[str, Reader] = {"txt": word_vectors.read_txt, "bin": word_vectors.read_bin, "json": records.read_records}
_READ_UNDER_GZIP = ("csv", "tsv", "jsonl", "glove", "word2vec", *_VAGUE)


def divided(options: FileOptions, base: Sequence[FileName], queries: FileName) -> tuple[FileOptions, FileOptions]:
    """Return the options for a base and for its queries.

    The format is meant for the base, and for queries with the same suffix. Where only the queries' name fails to tell
    its format, it is meant for them alone.
    """
    for_queries = not _named_format(queries) or _suffix(queries) in map(_suffix, base)
    for_base = bool(_named_format(queries)) or not all(map(_named_format, base))
    return (
        replace(options, format=options.format if for_base else None, query_array=None),
        replace(options, format=options.format if for_queries else None),
    )


def files_of(path: FileName, format: str | None = None) -> list[Path]:
    """Return the shards of a folder in their order, or else the path itself."""
    if not (path := Path(path)).is_dir():
        return [path]
    by_kind: dict[str, list[Path]] = {}
    for file in folders.visible_files(path):
        by_kind.setdefault(_kind(file), []).append(file)
    if format not in by_kind.keys() - {"npy"} and folders.are_single_vectors(by_kind.get("npy", [])):
        return [path]
    # Notes and settings often lie beside the shards, so a vague or unknown suffix counts only if there is no other.
    clear = [kind for kind in by_kind if kind in ((format,) if format else (*READERS, "faiss"))]
    kinds = clear or [kind for kind in by_kind if kind in _VAGUE] or [kind for kind in by_kind if format and not kind]
    if len(kinds) != 1:
        found = f"files of the kinds {listed(kinds)}" if kinds else "no file that is known to hold vectors"
        raise ValueError(f"{path}: the folder holds {found}; give --format, or name the files")
    return by_kind[kinds[0]]


@contextmanager
def open_file(
    path: FileName, options: FileOptions, for_queries: bool = False, again: bool = False
) -> Iterator[VectorFile]:
    """Open one of `files_of`. One that is damaged, empty or unknown raises ValueError with its name and the cause.

    Opened `again`, it is taken to be unchanged, so it is not verified and gives no ids.
    """
    with ExitStack() as handles:
        request = Request(**vars(options), path=Path(path), handles=handles, for_queries=for_queries)
        read = _reader(request.path, options.format)
        with blaming(str(path)):
            contents = read(request)
            name = _name(found := contents.arrays, request)
            rows, ids = _rows(request, contents, name, verify=not again), contents.ids
            if options.ids and len(rows) and not again and (options.ids in found or not for_queries):
                ids = ids_of(found, options.ids, len(rows))
        usual = [QUERIES_OF[name]] if name in QUERIES_OF else QUERIES_OF.values()
        query_name = next((each for each in usual if each in found and each != name), contents.query_name)
        yield VectorFile(**vars(replace(contents, arrays={}, ids=ids, query_name=query_name)), base=rows)


def _suffix(path: FileName) -> str:
    """big-ann-benchmarks names the first N rows of `base.fbin` `base.fbin.crop_nb_N`."""
    return Path(re.sub(r"\.(crop_nb_\d+|gz)$", "", Path(path).name.lower())).suffix.removeprefix(".")


def _named_format(path: FileName) -> str | None:
    suffix = _suffix(path)
    return suffix if suffix in READERS else _OTHER_SUFFIXES.get(suffix)


def _kind(path: Path) -> str:
    """Return "faiss", a format, a vague suffix, or nothing."""
    with path.open("rb") as file:
        if not file.seekable():
            raise ValueError(f"{path}: a pipe cannot be read twice; save the vectors to a file")
        if file.read(4) in flat_index.TAGS:
            return "faiss"
    return _named_format(path) or (_suffix(path) if _suffix(path) in _VAGUE else "")


def _reader(path: Path, format: str | None) -> Reader:
    if path.is_dir():
        return folders.read_single_vectors
    if (kind := _kind(path)) == "faiss":
        return flat_index.read_flat_index
    if not path.stat().st_size:
        raise ValueError(f"{path}: the file is empty")
    if (kind := format or kind) not in READERS | _VAGUE:
        cause = f"unknown format {format!r}" if format else "unknown kind of file, and not a faiss flat index"
        raise ValueError(f"{path}: {cause}; name it with --format: {', '.join(FORMATS)}")
    if path.suffix.lower() == ".gz" and kind not in _READ_UNDER_GZIP:
        raise ValueError(f"{path}: only text and word vectors are read under gzip; unpack it")
    return (READERS | _VAGUE)[kind]


def _name(found: Mapping[str, StoredArray], request: Request) -> str:
    if name := request.name_among(found):
        if name not in found and list(found) != [""]:
            raise absent(name, list(found))
        return name if name in found else ""  # an array without a name goes by any, so that such files mix with others
    real = {name: len(array.shape) for name, array in found.items() if array.holds_real_numbers and name != request.ids}
    names = [name for name in real if real[name] == 2] or [n for n in real if request.for_queries and real[n] == 1]
    names = [name for name in names if name not in (request.query_array, *QUERIES_OF.values())] or names
    if len(names) > 1:
        raise ValueError(f"{listed(names)} could each hold the vectors; choose one with {request.option}")
    if not names and len(found) != 1:
        raise ValueError(f"expected a matrix of real numbers, found {listed(list(found))}")
    return next(iter(names or found))  # a lone array that will not do is refused later, with the reason


def _rows(request: Request, contents: Contents, name: str, verify: bool) -> Rows:
    array = stored = contents.arrays[name]
    if not array.holds_real_numbers:
        raise ValueError(f"expected real numbers, found {'Python objects' if array.dtype.hasobject else array.dtype}")
    if verify and array.verify:
        array.verify()
    if request.for_queries and len(array.shape) == 1:
        array = replace(stored, shape=(1, *stored.shape), fetch=lambda *_: stored.fetch(0, stored.shape[0])[None])
    if len(array.shape) != 2 or (array.shape[0] and not array.shape[1]):
        hint = "; for .npy files of one vector each, name their folder" * (len(array.shape) == 1)
        raise ValueError(f"expected one vector a row, found an array of shape {array.shape}{hint}")
    origin = name and repr(name) if contents.names is None else f"the files {listed(contents.names.tolist(), 6)}"
    return Rows(str(request.path), array, origin)

"""The examples in the manuals of earlier releases still run. They stand for users' programs, so never edit them."""

import shlex
from pathlib import Path

import faiss
import numpy as np
import pytest

import adaptive_index as ai
from adaptive_index.cli import main
from tests import oracle

# Each holds the Python blocks of one page, in order.
PAGES = sorted(Path(__file__).parent.glob("manual-*/*.txt"))
# Where a program must be changed, as the changelog says. The swap's IndexPreTransform is no longer a hand-over.
UPGRADES = {"manual-0.1.0/faiss.txt": ("faiss.IndexPreTransform(index)", "real_faiss.IndexPreTransform(index)")}
BASE, QUERIES = np.split(np.random.default_rng(0).integers(1, 256, (520, 8), np.uint8), [500])


def name_of(page):
    return f"{page.parent.name}/{page.name}"


@pytest.mark.parametrize(
    "page", [pytest.param(page, id=name_of(page), marks=[pytest.mark.slow] * (page.stem == "dask")) for page in PAGES]
)
def test_a_pages_examples_run_in_an_empty_folder(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    request.addfinalizer(ai.unpatch_faiss)
    program = page.read_text("utf-8")
    if name_of(page) in UPGRADES:
        program = program.replace(*UPGRADES[name_of(page)])
    exec(compile(program, page, "exec"), {"__name__": "__main__", "real_faiss": faiss})


@pytest.fixture
def files(tmp_path, monkeypatch):
    """The files that the manual's commands name."""
    import h5py

    monkeypatch.chdir(tmp_path)
    for name, rows in [("base.u8bin", BASE), ("queries.u8bin", QUERIES)]:
        Path(name).write_bytes(np.int32(rows.shape).tobytes() + rows.tobytes())
    for name, rows in [("base.fvecs", BASE), ("query.fvecs", QUERIES)]:
        np.insert(rows.astype(np.float32).view(np.int32), 0, rows.shape[1], axis=1).tofile(name)
    np.save("embeddings.npy", BASE.astype(np.float32))
    with h5py.File("glove.hdf5", "w") as file:
        file["train"], file["test"] = BASE.astype(np.float32), QUERIES.astype(np.float32)


@pytest.mark.usefixtures("files")
def test_the_search_commands():
    expected = oracle.search(BASE, QUERIES, 100)[1]
    assert main(shlex.split("search base.u8bin queries.u8bin -k 100 -o truth.ivecs")) == 0
    np.testing.assert_array_equal(np.fromfile("truth.ivecs", np.int32).reshape(-1, 101)[:, 1:], expected)
    assert main(shlex.split("search glove.hdf5 glove.hdf5 -o truth.npz")) == 0
    with np.load("truth.npz") as truth:
        np.testing.assert_array_equal(truth["ids"][:, :5], expected[:, :5])


@pytest.mark.slow
@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    "command",
    [
        "compare base.fvecs --queries query.fvecs -k 100 --backends all",
        "compare embeddings.npy --metric cosine --orderings adaptive variance --csv out.csv --plot out.png",
        "plugins",
    ],
)
def test_the_other_commands(command, capsys):
    assert main(shlex.split(command)) == 0
    assert "adaptive" in capsys.readouterr().out

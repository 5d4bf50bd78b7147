import subprocess
import sys
from pathlib import Path
from runpy import run_path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_iris, load_wine, make_blobs

from adaptive_index.neighbors import selection

EXAMPLE = Path(__file__).parents[2] / "examples" / "survey.py"

pytestmark = pytest.mark.slow  # needs annoy


def run(tables):
    return subprocess.run([sys.executable, EXAMPLE, tables, tables / "out"], capture_output=True, text=True)


def test_the_example_draws_four_pictures(tmp_path):
    X, y = load_wine(return_X_y=True)
    np.savez(tmp_path / "wine.npz", X=X, y=y)
    iris = load_iris(as_frame=True)
    iris.data.assign(kind=iris.target_names[iris.target]).to_csv(tmp_path / "$iris^$.csv", sep=";", index=False)
    result = run(tmp_path)
    assert result.returncode == 0, result.stderr
    for name in ("search-time", "annoy-accuracy", "variance", "rows-kept"):
        with Image.open(tmp_path / "out" / f"{name}.png") as picture:
            pixels = np.asarray(picture.convert("RGB"))
        # Only the data are drawn in colour, and each table has one half of the picture.
        assert all(np.ptp(half, axis=2).any() for half in np.array_split(pixels, 2, axis=1))


def test_a_selector_past_its_limit_is_left_out_with_a_message(tmp_path, capsys):
    X, y = make_blobs(4400, centers=2, random_state=0)
    np.savez(tmp_path / "large.npz", X=X, y=y)
    example, axes = run_path(EXAMPLE), Figure().add_subplot()
    example["rows_kept"](axes, example["read"](tmp_path / "large.npz"))
    assert "without SNN: SNN takes at most" in capsys.readouterr().err
    selectors = {name for name in selection.__all__ if name.isupper()}
    assert set(axes.get_legend_handles_labels()[1]) == {"all rows", *selectors} - {"SNN"}


def test_row_numbers_and_empty_rows_are_no_data(tmp_path):
    path = tmp_path / "iris.csv"
    path.write_text(load_iris(as_frame=True).frame.to_csv() + ",,,,,\n")
    halves = run_path(EXAMPLE)["read"](path)
    assert (halves.train.shape, halves.test.shape) == ((75, 4), (75, 4))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("gaps.csv", "a,b,kind\n1,2,x\n3,,y\n", "row 1 has a missing value"),
        ("empty.csv", "", "Could not determine delimiter"),
        ("empty.npz", "", "No data left"),
        ("cut.npz", "PK\x03\x04", "File is not a zip file"),
    ],
)
def test_the_example_names_a_table_that_it_cannot_use(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    result = run(tmp_path)
    assert result.returncode == 2
    assert f"{name}: {cause}" in result.stderr

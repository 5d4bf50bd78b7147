import contextlib
import io
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from adaptive_index import orderings
from adaptive_index.engine.ordering import OrderingSource
from adaptive_index.harness.paper import open_questions, protocol, published, reproduce
from adaptive_index.harness.paper.tables import recall

PRINTED_NUMBERS = {
    "main": 44,
    "all_k": 28,
    "sample_size": 20,
    "dimensionality": 10,
    "scalability": 15,
    "padding": 24,
    "predictors": 8,
    "regression": 4,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper") / "new" / "folder"
    with contextlib.redirect_stdout(io.StringIO()) as said:
        reproduce(folder)
    (folder / "said.txt").write_text(said.getvalue())
    return folder


@pytest.mark.parametrize(("name", "numbers"), PRINTED_NUMBERS.items())
def test_every_printed_number_is_reproduced(folder, name, numbers):
    table = pd.read_csv(folder / f"{name}.csv")
    assert list(table["agrees"]) == [True] * numbers, table[~table["agrees"]]
    assert f"{name}.csv: {numbers} of {numbers}" in (folder / "said.txt").read_text()


@pytest.mark.parametrize(
    ("name", "case", "quantity", "near", "far"),
    [
        ("all_k", "Wine", "k=5", 2.365, 2.367),
        ("main", "Medium", "count", 232_130, 232_140),
        ("padding", "50", "isotropic_speedup", 2.5739, 2.5741),
        ("regression", "sqrt_rho", "p", 2.44e-13, 2.5e-13),
    ],
)
def test_a_number_outside_its_tolerance_does_not_agree(name, case, quantity, near, far):
    measured = published.printed(name).astype(float)
    for value, disagreements in ((near, 0), (far, 1), (np.nan, 1)):
        measured.loc[case, quantity] = value
        assert (~published.beside(name, measured)["agrees"]).sum() == disagreements


def test_recall_counts_a_wrong_row_but_not_a_tied_one():
    rows, query = np.float32([[0], [1], [-1], [5]]), np.float32([[0]])
    assert recall(rows, query, np.array([[0, 2]])) == 1
    assert recall(rows, query, np.array([[0, 3]])) == 0.5


def test_the_two_mistaken_results_come_with_a_correction_and_its_reason(folder):
    means = pd.read_csv(folder / "dimensionality.csv").query("quantity == 'mean'")
    np.testing.assert_allclose(means["corrected"], [2.782, 2.484, 1.894, 1.630, 1.418], atol=0.001)
    components = pd.read_csv(folder / "predictors.csv").dropna().set_index("quantity").loc["r"]
    assert components["corrected"] == pytest.approx(-0.9351, abs=1e-4)
    for note in (means["note"].iloc[0], components["note"]):
        assert note in (folder / "said.txt").read_text()


def test_every_registered_ordering_is_counted(folder):
    means = pd.read_csv(folder / "orderings.csv").set_index(["rotation", "sample", "ordering"])["mean"].sort_index()
    assert list(means["none", 100].index) == orderings()
    np.testing.assert_allclose(means["none", 100][["natural", "variance", "adaptive"]], [2.05, 2.55, 3.08], atol=0.006)
    assert means["pca", 100, "adaptive"] == pytest.approx(4.45, abs=0.03)


def test_a_broken_ordering_is_named_and_left_out(monkeypatch):
    working = protocol.ordering_source
    monkeypatch.setattr(open_questions, "orderings", lambda: ["broken", "adaptive"])
    monkeypatch.setattr(
        protocol, "ordering_source", lambda name: OrderingSource(name, object) if name == "broken" else working(name)
    )
    with pytest.warns(UserWarning, match="'broken' failed"):
        assert set(open_questions.ordering_speedups()["ordering"]) == {"adaptive"}


def test_the_clock_stands_beside_the_counts(folder):
    digits = pd.read_csv(folder / "wall_clock.csv").query("data == 'Digits'").set_index("method")
    assert digits.loc["paper-scan", "speedup_by_count"] == pytest.approx(115_008 / 19_914, abs=0.006)
    np.testing.assert_allclose(
        digits["speedup_by_clock"] * digits["us_per_query"], digits.loc["full-loop", "us_per_query"], rtol=1e-6
    )


def test_the_correlation_law_holds_only_where_it_was_fitted(folder):
    explained = pd.read_csv(folder / "law_fits.csv").set_index(["base", "seed"])["published_law_r_squared"]
    assert explained["Breast Cancer", "42"] == pytest.approx(0.996, abs=0.001)
    assert explained["all", "all"] < 0.5
    assert pd.read_csv(folder / "law_unpadded.csv")["published_law_r_squared"][0] == pytest.approx(-1.01, abs=0.006)


@pytest.mark.parametrize("name", ["padding", "regression", "law"])
def test_the_figures_show_coloured_data(folder, name):
    pixels = np.asarray(Image.open(folder / f"{name}.png").convert("RGB"))
    assert (np.ptp(pixels, axis=2) > 60).sum() > 2000


def test_a_missing_matplotlib_gives_the_install_command_before_any_work(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    monkeypatch.delitem(sys.modules, "adaptive_index.harness.paper.figures", raising=False)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        reproduce(tmp_path / "out")
    assert not (tmp_path / "out").exists()

"""Draw the comparisons of Cunningham and Delany's k-NN survey (arXiv 2004.04523) for a folder of tables.

    pip install ".[plot]" annoy
    python examples/survey.py TABLES PICTURES

A table is an .npz file with arrays X and y, or a .csv file with a header and the class in its last column.
Columns are standardised, and each table is split into a training half and a test half.
"""

import argparse
import csv
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import sklearn.neighbors
from annoy import AnnoyIndex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.stats import mode
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from adaptive_index.harness.timing import held_to, interleaved
from adaptive_index.neighbors import (
    CNN,
    CRR,
    DROP1,
    DROP2,
    DROP3,
    DROP4,
    DROP5,
    ENN,
    FCNN,
    IB2,
    IB3,
    ICF,
    RNN,
    SNN,
    KNeighborsClassifier,
)

K = 5
TIMED_K = 50  # as in the survey's timings
TREES = [1, 2, 4, 8, 16, 32]
FEWEST_ROWS = 2 * TIMED_K
# Each family of selectors has a colour, and each of its members a marker.
FAMILIES = [
    [CNN(random_state=0), RNN(random_state=0), FCNN(), IB2(random_state=0), IB3(random_state=0)],
    [CRR(), ICF(), SNN()],
    [DROP1(), DROP2(), DROP3(), DROP4(), DROP5()],
    [ENN()],
]


@dataclass
class Halves:
    train: np.ndarray
    test: np.ndarray
    train_labels: np.ndarray
    test_labels: np.ndarray

    def accuracy(self, kept=slice(None)):
        rows, labels = self.train[kept], self.train_labels[kept]
        if len(rows) == 0:
            return np.nan
        return KNeighborsClassifier(min(K, len(rows))).fit(rows, labels).score(self.test, self.test_labels)


def read(path):
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            table = pd.DataFrame(arrays["X"]).assign(label=arrays["y"])
    else:
        table = pd.read_csv(path, sep=None, engine="python").dropna(how="all")
        # A column with no name holds row numbers, which give the class away in a sorted table, or nothing at all.
        table = table.loc[:, ~table.columns.str.startswith("Unnamed: ")]
    if table.isna().any(axis=None):
        raise ValueError(f"row {table.isna().any(axis=1).idxmax()} has a missing value")
    if len(table) < FEWEST_ROWS:
        raise ValueError(f"it has {len(table)} rows, and {FEWEST_ROWS} are needed")
    X, (y, _) = scale(table.iloc[:, :-1].to_numpy(np.float64)), pd.factorize(table.iloc[:, -1], sort=True)
    return Halves(*train_test_split(X, y, test_size=0.5, random_state=0))


def search_time(axes, data):
    def classify(model):
        return model.fit(data.train, data.train_labels).predict(data.test)

    models = {
        "brute force": sklearn.neighbors.KNeighborsClassifier(TIMED_K, algorithm="brute"),
        "kd-tree": sklearn.neighbors.KNeighborsClassifier(TIMED_K, algorithm="kd_tree"),
        "ball tree": sklearn.neighbors.KNeighborsClassifier(TIMED_K, algorithm="ball_tree"),
        "adaptive": KNeighborsClassifier(TIMED_K),
    }
    classify(models["adaptive"])  # loads the kernels
    with held_to(1):
        times = interleaved({name: partial(classify, model) for name, model in models.items()}, repeats=1)
    bars = axes.bar(list(times), [min(runs) for runs in times.values()], color=["0.65"] * 3 + ["C0"])
    axes.bar_label(bars, fmt="%.3g")
    axes.margins(y=0.1)
    axes.set_ylabel("seconds to fit and predict")


def label_accuracy(axes):
    """Show a few points at least, so that a difference of a handful of rows does not fill the picture."""
    low, high = axes.dataLim.intervaly
    axes.set(ylabel="accuracy", ylim=(low - 0.02, high + 0.005))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))


def annoy_accuracy(axes, data):
    def accuracy(trees):
        forest = AnnoyIndex(data.train.shape[1], "euclidean")
        forest.set_seed(0)
        for row_id, row in enumerate(data.train.tolist()):
            forest.add_item(row_id, row)
        forest.build(trees, n_jobs=1)
        votes = np.full((len(data.test), K), np.nan)
        for query_votes, query in zip(votes, data.test.tolist(), strict=True):
            found = forest.get_nns_by_vector(query, K)  # may be fewer than K
            query_votes[: len(found)] = data.train_labels[found]
        return np.mean(mode(votes, axis=1, nan_policy="omit").mode == data.test_labels)

    axes.plot(TREES, [accuracy(trees) for trees in TREES], "o-", label="annoy")
    axes.axhline(data.accuracy(), color="0.4", linestyle="--", label="exact search")
    axes.set_xscale("log")
    axes.set_xticks(TREES, map(str, TREES))
    axes.minorticks_off()
    axes.set_xlabel("trees")
    label_accuracy(axes)


def variance(axes, data):
    shares = PCA().fit(np.vstack([data.train, data.test])).explained_variance_ratio_
    components = np.arange(1, len(shares) + 1)
    enough = np.searchsorted(shares.cumsum(), 0.95) + 1
    axes.bar(components, shares, label="each")
    axes.plot(components, shares.cumsum(), ".-", color="C1", label="running total")
    axes.axvline(enough, color="0.4", linestyle="--", label="fewest that reach 95%")
    axes.annotate(enough, (enough, 0.5), (4, 0), textcoords="offset points")
    axes.set(xlabel="principal component", ylabel="share of the variance")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def rows_kept(axes, data):
    axes.axhline(data.accuracy(), color="0.4", linestyle="--", label="all rows")
    for colour, family in enumerate(FAMILIES):
        for selector, marker in zip(family, "os^vD", strict=False):
            name = type(selector).__name__
            try:
                kept = selector.fit(data.train, data.train_labels).sample_indices_
            except (ValueError, TimeoutError) as error:  # SNN and IB3 have limits
                print(f"{axes.get_title()} is drawn without {name}: {error}", file=sys.stderr)
                continue
            share = len(kept) / len(data.train)
            axes.plot(share, data.accuracy(kept), marker, color=f"C{colour}", fillstyle="none", label=name)
    axes.set(xlabel="training rows kept", xlim=(-0.04, 1.04))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    label_accuracy(axes)


PICTURES = {
    "search-time": (search_time, f"Search time by method ({TIMED_K}-NN, one thread; grey bars are scikit-learn)"),
    "annoy-accuracy": (annoy_accuracy, f"{K}-NN accuracy against the number of annoy's trees"),
    "variance": (variance, "Variance by principal component"),
    "rows-kept": (rows_kept, f"{K}-NN accuracy against the rows that instance selection keeps"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", type=Path, help="the folder of tables")
    parser.add_argument("pictures", type=Path, help="the folder to write the pictures into")
    parser.add_argument("--only", nargs="+", choices=PICTURES, default=list(PICTURES))
    options = parser.parse_args()
    tables = []
    for path in sorted([*options.tables.glob("*.npz"), *options.tables.glob("*.csv")]):
        try:
            tables.append((path.stem, read(path)))
        except (KeyError, ValueError, EOFError, BadZipFile, csv.Error) as error:
            parser.error(f"cannot use {path}: {error}")
    if not tables:
        parser.error(f"{options.tables} holds no .npz or .csv file")
    options.pictures.mkdir(parents=True, exist_ok=True)
    columns = int(np.ceil(np.sqrt(len(tables))))
    rows = int(np.ceil(len(tables) / columns))
    for name in options.only:
        draw, title = PICTURES[name]
        figure = Figure(figsize=(max(4.4 * columns, 7), 3.4 * rows + 0.4), layout="constrained")
        figure.suptitle(title)
        for place, (table, data) in enumerate(tables, 1):
            axes = figure.add_subplot(rows, columns, place)
            size = f"{len(data.train) + len(data.test):,} x {data.train.shape[1]}"
            axes.set_title(f"{table} ({size})", parse_math=False)
            draw(axes, data)
        legend = {line.get_label(): line for axes in figure.axes for line in axes.get_legend_handles_labels()[0]}
        if legend:
            figure.legend(legend.values(), legend, loc="outside lower center", ncols=min(len(legend), 5))
        figure.savefig(options.pictures / f"{name}.png")
        print(options.pictures / f"{name}.png")


if __name__ == "__main__":
    main()

"""The estimators against scikit-learn's, with one thread, and the survey's figures for GunPoint, CNN and CRR.

    python asv_bench/targets/estimators.py TABLES [--fashion FOLDER] [--only PART ...]
    python asv_bench/targets/estimators.py --tiny

TABLES holds htru.npz, shuttle.npz, letter.npz, credit.npz and gunpoint.npz, each with arrays X and y (and is_train for
GunPoint). Fashion-MNIST is read from its four idx files, as Debian's dataset-fashion-mnist installs them.

The exit status is 1 if an answer differs from scikit-learn's.
"""

import argparse
import gzip
import sys
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import sklearn.neighbors
from sklearn.datasets import load_breast_cancer, make_blobs
from sklearn.model_selection import KFold, cross_val_predict, train_test_split
from sklearn.preprocessing import scale

from adaptive_index.harness.timing import held_to, interleaved, seconds
from adaptive_index.neighbors import CNN, CRR, KNeighborsClassifier

ALGORITHMS = ("brute", "kd_tree", "ball_tree")
SURVEY_K = 50
# The number of half splits, and the mean share of the rows that faithful versions of CNN and CRR keep on them.
SHARES = {"cancer": (20, 0.159, 0.250), "htru": (5, 0.095, 0.107), "credit": (3, 0.469, 0.587)}


class Files:
    """The real data, on which the targets were set."""

    has_targets = True

    def __init__(self, options):
        self._tables, self._fashion = options.folder, options.fashion

    def table(self, name):
        if name == "cancer":
            X, y = load_breast_cancer(return_X_y=True)
            return scale(X), y
        with np.load(self._tables / f"{name}.npz") as table:
            return scale(table["X"].astype(np.float64)), table["y"]

    def series(self):
        with np.load(self._tables / "gunpoint.npz") as table:
            return table["X"], table["y"], table["is_train"].astype(bool)

    def images(self, part):
        images = gzip.decompress((self._fashion / f"{part}-images-idx3-ubyte.gz").read_bytes())
        labels = gzip.decompress((self._fashion / f"{part}-labels-idx1-ubyte.gz").read_bytes())
        return np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784), np.frombuffer(labels, np.uint8, offset=8)


class Tiny:
    """Small generated data in place of each file. It shows that the parts run, and its figures mean nothing."""

    has_targets = False

    def table(self, name):
        return make_blobs(200, 8, cluster_std=6, random_state=len(name))

    def series(self):
        X, y = make_blobs(60, 32, cluster_std=9, random_state=0)
        return scale(X, axis=1), y, np.arange(60) < 20

    def images(self, part):
        return self.table(part)


class Report:
    def __init__(self, has_targets):
        self._has_targets, self.exact = has_targets, True
        print(f"{'':<66}{'measured':>8}   target")

    def figure(self, what, measured, target="", met=None):
        self._line(what, measured, *((target, met) if self._has_targets else ("", None)))

    def mistakes(self, what, count):
        """On any data there must be none."""
        self.exact &= count == 0
        self._line(what, count, "0", count == 0)

    def _line(self, what, measured, target, met):
        verdict = "" if met is None else "met" if met else "MISSED"
        print(f"{what:<66}{measured:>8}   {target:<16}{verdict}".rstrip(), flush=True)


def fashion(data, report, options):
    (X, y), (queries, _) = data.images("train"), data.images("t10k")
    X, queries = X.astype(options.dtype), queries.astype(options.dtype)
    predictions = {}

    def run(name, model):
        predictions[name] = model.fit(X, y).predict(queries)

    ours = KNeighborsClassifier()
    jobs = {"ours": partial(run, "ours", ours)}
    for algorithm in ALGORITHMS if options.trees else ["brute"]:
        jobs[algorithm] = partial(run, algorithm, sklearn.neighbors.KNeighborsClassifier(algorithm=algorithm))
    jobs["ours"]()  # loads the kernels
    ratio, best = speed_up(jobs, options.repeats)
    report.figure(f"Fashion-MNIST, fit and predict: {best}", f"{ratio:.2f}", "at least 3", ratio >= 3)
    differing = queries[predictions["ours"] != predictions["brute"]]
    untied = np.count_nonzero(np.diff(ours.kneighbors(differing, 6)[0][:, 4:])) if len(differing) else 0
    report.mistakes(f"Fashion-MNIST: of {len(differing)} differing predictions, those with no tie", untied)


def speed_up(jobs, repeats):
    times = {name: min(runs) for name, runs in interleaved(jobs, repeats).items()}
    ours = times.pop("ours")
    best = min(times, key=times.get)
    return times[best] / ours, f"{best} {times[best]:.2f} s / ours {ours:.2f} s"


def survey(data, report, options):
    models = {name: sklearn.neighbors.KNeighborsClassifier(SURVEY_K, algorithm=name) for name in ALGORITHMS}
    models["ours"] = KNeighborsClassifier(SURVEY_K)
    for table in options.tables:
        X, y = data.table(table)
        found, true = (models[name].fit(X[::2], y[::2]).kneighbors(X[1::2])[0] for name in ("ours", "kd_tree"))
        wrong = np.count_nonzero(~np.isclose(found, true, rtol=1e-12, atol=0).all(axis=1))
        report.mistakes(f"{table}, queries whose distances are not the kd-tree's", wrong)
    for folds in options.folds:
        splits, ratios = KFold(folds, shuffle=True, random_state=0), []
        for table in options.tables:
            X, y = data.table(table)
            jobs = {name: partial(cross_val_predict, model, X, y, cv=splits) for name, model in models.items()}
            jobs["ours"]()  # loads the kernels
            ratio, best = speed_up(jobs, options.repeats)
            report.figure(f"{table}, {folds}-fold: {best}", f"{ratio:.2f}", "at least 0.7", ratio >= 0.7)
            ratios.append(ratio)
        overall = geometric_mean(ratios)
        report.figure(
            f"{len(ratios)} tables, {folds}-fold: geometric mean", f"{overall:.2f}", "at least 1.5", overall >= 1.5
        )


def gunpoint(data, report, options):
    X, y, train = data.series()
    # The UCR archive gives the first two counts. SAX and SFA have no published ones at our default sizes.
    for metric, expected in (("euclidean", 13), ("dtw", 14), ("sax", None), ("sfa", None)):
        errors = (KNeighborsClassifier(1, metric=metric).fit(X[train], y[train]).predict(X[~train]) != y[~train]).sum()
        target = () if expected is None else (str(expected), errors == expected)
        report.figure(f"GunPoint, 1-NN errors of {(~train).sum()} with {metric}", errors, *target)


def selection(data, report, options):
    selectors = {"CNN": CNN(random_state=0), "CRR": CRR()}
    for table, (splits, *shares) in SHARES.items():
        X, y = data.table(table)
        halves = [train_test_split(X, y, test_size=0.5, random_state=seed)[::2] for seed in range(splits)]
        for (name, selector), expected in zip(selectors.items(), shares, strict=True):
            kept = np.mean([len(selector.fit(*half).sample_indices_) / len(half[1]) for half in halves])
            target = f"{expected:.1%} +- 1"
            report.figure(
                f"{table}, share of a half that {name} keeps", f"{kept:.1%}", target, abs(kept - expected) <= 0.01
            )
    for name, selector in selectors.items():
        taken = seconds(partial(selector.fit, *data.table("credit")))
        report.figure(f"credit, seconds for {name} on all rows", f"{taken:.1f}", "under 30", taken < 30)


def main():
    parts = {part.__name__: part for part in (fashion, survey, gunpoint, selection)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="TABLES", nargs="?")
    parser.add_argument("--tiny", action="store_true", help="run on small generated data, with no files or targets")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--repeats", type=int, default=3, help="the least of this many times counts")
    parser.add_argument("--fashion", type=Path, default="/usr/share/datasets/fashion-mnist", metavar="FOLDER")
    parser.add_argument("--trees", action="store_true", help="time the trees on Fashion-MNIST too (slow)")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32", help="of Fashion-MNIST's rows")
    parser.add_argument("--tables", nargs="+", default=["htru", "shuttle", "letter", "credit"])
    parser.add_argument("--folds", nargs="+", type=int, default=[2, 10])
    options = parser.parse_args()
    if options.tiny == (options.folder is not None):
        parser.error("give either TABLES or --tiny")
    data = Tiny() if options.tiny else Files(options)
    report = Report(data.has_targets)
    with held_to(1):
        for name in options.only:
            parts[name](data, report, options)
    sys.exit(0 if report.exact else 1)


if __name__ == "__main__":
    main()

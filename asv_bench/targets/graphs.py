"""The graph of each row's 15 nearest neighbours: the time of scikit-learn's brute force / ours, fitting included.

Brute force does the same work for every row, and would take minutes. So it finds the neighbours of a sample, and that
time is scaled up. The exit status is 1 if its distances are not ours.
"""

import sys
from functools import partial

import numpy as np
import sklearn.neighbors
from common import measuring, median_seconds, parser, show_ratio

from adaptive_index.neighbors import NearestNeighbors

ROWS, NEIGHBOURS = 60_000, 15
SAMPLE = 2048  # a whole number of scikit-learn's chunks
TARGETS = {"fashion": 10}


def measure(name, rows, repeats):
    """Print one set's figure, and return whether the distances agree."""
    sample, distances = rows[:SAMPLE], {}
    brute = sklearn.neighbors.NearestNeighbors(n_neighbors=NEIGHBOURS + 1, algorithm="brute")

    def search_sample():
        distances["theirs"] = brute.kneighbors(sample)[0][:, 1:]  # the first is the row itself, or a copy

    def build_graph():
        graph = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(rows).kneighbors_graph(mode="distance")
        distances["ours"] = graph.data.reshape(len(rows), NEIGHBOURS)[: len(sample)]

    fitting, searching, ours = median_seconds([partial(brute.fit, rows), search_sample, build_graph], repeats)
    # Squares are compared, since scikit-learn's rounding error is in proportion to the rows' squared length.
    tolerance = 1e-6 * np.square(rows).sum(axis=1).max()
    same = np.allclose(distances["ours"] ** 2, distances["theirs"] ** 2, rtol=1e-6, atol=tolerance)
    theirs, note = fitting + searching * len(rows) / len(sample), "" if same else "; THE DISTANCES DIFFER"
    show_ratio(f"{name}: {NEIGHBOURS}-NN graph of {len(rows):,} rows", (theirs, ours), TARGETS.get(name), note)
    return same


def main():
    with measuring(parser(__doc__, sets=("fashion", "minilm"))) as options:
        agreed = [measure(name, base[:ROWS], options.repeats) for name, base, _ in options.each_set()]
    sys.exit(0 if all(agreed) else 1)


if __name__ == "__main__":
    main()

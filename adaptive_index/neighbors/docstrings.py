"""The arguments that every estimator and selector takes, described once for all their docstrings."""

from textwrap import indent
from typing import TypeVar

Class = TypeVar("Class", bound=type)

_METRIC = """\
metric: The distance between rows: any name or callable that scikit-learn takes, or "spearman", "mixed", "chi2",
    "kl", "jeffrey", "emd", "dtw", "sax" or "sfa".
p: The exponent of metric="minkowski", above 0. The default of 2 gives the Euclidean distance.
metric_params: The metric's parameters: "w" (a weight for each column), "categorical" ("mixed"), "ground" ("emd"),
    "band" ("dtw"), or "word_length" and "alphabet_size" ("sax" and "sfa").
n_jobs: The number of threads. None means as many as OpenMP's limit and the container's CPU quota allow."""
_TREES = """\
algorithm: Used only where scikit-learn does the search: for sparse rows, a callable, or a metric that only it has.
leaf_size: Used only where `algorithm` is."""


def documented(cls: Class) -> Class:
    """Fill in the lines `{metric arguments}` and `{tree arguments}` of a class's docstring."""
    # Python 3.13 and later strip a docstring's indentation, so it is taken from the line that is replaced.
    lines = (cls.__doc__ or "").split("\n")
    shared = {"{metric arguments}": _METRIC, "{tree arguments}": _TREES}
    cls.__doc__ = "\n".join(
        indent(shared[line.strip()], line.partition("{")[0]) if line.strip() in shared else line for line in lines
    )
    return cls

"""What a run's results depend on besides the commit."""

import sys
from importlib.metadata import entry_points

from .cases import blas


def track_slow_faiss_blas():
    """If faiss did not race at its best, every ratio of the run flatters us."""
    loaded = blas["faiss_blas"]()
    print(f"faiss's BLAS is {loaded}", file=sys.stderr)
    blas["warn_of_slow_blas"]()
    return int(loaded.is_slow)


track_slow_faiss_blas.unit = "1 if slow"


def track_plugin_version(plugin):
    """asv stores only numbers, but it stores them with their parameters. So each plugin's version is a parameter."""
    return int(plugin in installed_plugins())


def installed_plugins():
    return sorted({f"{point.dist.name} {point.dist.version}" for point in entry_points(group="adaptive_index")})


track_plugin_version.param_names, track_plugin_version.params = ["plugin"], [installed_plugins() or ["none"]]
track_plugin_version.unit = "1 if installed"

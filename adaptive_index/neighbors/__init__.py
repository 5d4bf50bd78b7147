"""All of `sklearn.neighbors`, with its searches on the exact engine, plus further measures and selection methods."""

import sys

# The names that have no search to replace are scikit-learn's own, so that changing the import loses nothing.
from sklearn.neighbors import (
    VALID_METRICS,
    VALID_METRICS_SPARSE,
    BallTree,
    KDTree,
    KernelDensity,
    NearestCentroid,
    NeighborhoodComponentsAnalysis,
    sort_graph_by_row_values,
)

from adaptive_index.neighbors import selection
from adaptive_index.neighbors.estimators import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    KNeighborsTransformer,
    LocalOutlierFactor,
    NearestNeighbors,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
    RadiusNeighborsTransformer,
    kneighbors_graph,
    radius_neighbors_graph,
)
from adaptive_index.neighbors.measures import compression
from adaptive_index.neighbors.measures.compression import ncd
from adaptive_index.neighbors.selection import (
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
    information_gain,
    odds_ratio,
)

# Pickles from release 0.1.0 name these three modules.
sys.modules[f"{__name__}.instance_selection"] = selection
sys.modules[f"{__name__}.feature_selection"] = selection
sys.modules[f"{__name__}.compression"] = compression

__all__ = [
    "CNN",
    "CRR",
    "DROP1",
    "DROP2",
    "DROP3",
    "DROP4",
    "DROP5",
    "ENN",
    "FCNN",
    "IB2",
    "IB3",
    "ICF",
    "RNN",
    "SNN",
    "VALID_METRICS",
    "VALID_METRICS_SPARSE",
    "BallTree",
    "KDTree",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "KernelDensity",
    "LocalOutlierFactor",
    "NearestCentroid",
    "NearestNeighbors",
    "NeighborhoodComponentsAnalysis",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "information_gain",
    "kneighbors_graph",
    "ncd",
    "odds_ratio",
    "radius_neighbors_graph",
    "sort_graph_by_row_values",
]

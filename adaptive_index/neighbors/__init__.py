"""scikit-learn's nearest-neighbour estimators on the exact engine, with further measures and selection methods."""

from adaptive_index.neighbors.compression import ncd
from adaptive_index.neighbors.estimators import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    KNeighborsTransformer,
    NearestNeighbors,
)
from adaptive_index.neighbors.feature_selection import information_gain, odds_ratio
from adaptive_index.neighbors.instance_selection import CNN, CRR, DROP3, ENN, ICF

__all__ = [
    "CNN",
    "CRR",
    "DROP3",
    "ENN",
    "ICF",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "information_gain",
    "ncd",
    "odds_ratio",
]

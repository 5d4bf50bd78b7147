"""Methods that choose which training rows or which features to keep. Pickles name these modules."""

from adaptive_index.neighbors.selection.competence import CRR, ICF, SNN
from adaptive_index.neighbors.selection.condensing import CNN, FCNN, IB2, RNN
from adaptive_index.neighbors.selection.dropping import DROP1, DROP2, DROP3, DROP4, DROP5
from adaptive_index.neighbors.selection.editing import ENN
from adaptive_index.neighbors.selection.features import information_gain, odds_ratio
from adaptive_index.neighbors.selection.ib3 import IB3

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
    "information_gain",
    "odds_ratio",
]

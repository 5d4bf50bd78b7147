"""The exact search: float32 or float64 rows in, float64 scores out. Internal; docs/scan.md explains it."""

from .explanation import Explanation
from .front import Engine, compile_kernels
from .kernels.arrays import aligned_zeros
from .layout.storing import is_bulk
from .metric import Kind, Metric
from .ordering import Ordering, OrderingError, OrderingSource
from .preparing import Cancelled, LendRows
from .selection import Allowed
from .stored_types import BFLOAT16, OFFSET_INT8, STORED_TYPES, widened

__all__ = [
    "BFLOAT16",
    "OFFSET_INT8",
    "STORED_TYPES",
    "Allowed",
    "Cancelled",
    "Engine",
    "Explanation",
    "Kind",
    "LendRows",
    "Metric",
    "Ordering",
    "OrderingError",
    "OrderingSource",
    "aligned_zeros",
    "compile_kernels",
    "is_bulk",
    "widened",
]

"""The exact search: float32 or float64 rows in, float64 scores out. Internal; docs/scan.md explains it."""

from .explanation import Explanation
from .front import Engine, compile_kernels
from .metric import Kind, Metric
from .ordering import Ordering, OrderingError, OrderingSource

__all__ = ["Engine", "Explanation", "Kind", "Metric", "Ordering", "OrderingError", "OrderingSource", "compile_kernels"]

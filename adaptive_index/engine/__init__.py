"""The exact scan: float32 or float64 rows in, float64 scores out. Internal; docs/scan.md explains it."""

from .core import Engine
from .explanation import Explanation
from .metric import Kind, Metric
from .ordering import Ordering, OrderingError, OrderingSource

__all__ = ["Engine", "Explanation", "Kind", "Metric", "Ordering", "OrderingError", "OrderingSource"]

"""The exact search: rows of any stored type in, float64 scores out. Internal; docs/scan.md explains it."""
# ruff: noqa: F401

from .answers import runs
from .explanation import Explanation
from .front import Engine
from .kernels.arguments import aligned_zeros
from .kernels.metrics import Kind, Metric
from .kernels.rows import BFLOAT16, OFFSET_INT8, STORED_TYPES, widened
from .layout.storing import is_bulk
from .ordering import Ordering, OrderingError, OrderingSource
from .preparing import Cancelled, LendRows
from .selection import Allowed, Filters, Lists

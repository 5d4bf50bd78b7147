"""Data sets, side-by-side comparison, diagnostics and the paper's experiments."""

from adaptive_index.harness.comparison import compare

__all__ = ["compare"]

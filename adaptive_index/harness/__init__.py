"""Vector files, data sets, side-by-side comparison, diagnostics and the paper's experiments."""

"""The kernels that prepare a layout."""

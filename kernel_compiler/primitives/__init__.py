"""The types and operations of the kernels, as numba extensions. Kernels reach them through `kernels.language`."""

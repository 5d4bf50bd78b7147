"""All of the engine's compiled code. It imports nothing from the rest, so the kernel cache depends on it alone.

`primitives` is what the kernels are written in. `stages` has the parts of a search, `scans` joins them into the kernels
that Python calls, and `building` has those that prepare a layout.
"""

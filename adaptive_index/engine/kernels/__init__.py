"""All of the engine's compiled code. From outside it imports only `runtime.library`, which the compiler stands in for.

`language` and `arguments` are what the kernels are written in. `stages` has the parts of a search, `scans` joins them
into the kernels that Python calls, and `building` has those that prepare a layout.
"""

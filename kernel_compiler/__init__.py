"""Compiles the kernels into one library for each instruction set. It is part of the build, and is not installed.

`building` decides what to build, and starts a process for each library. In that process `translating` has numba turn
the kernels and their `primitives` into LLVM's language, `entry_points` and `processors` add what Python calls, and
`linking` makes the file.
"""

"""What the kernels are written in: arrays, structs, vector instructions and atomic operations."""

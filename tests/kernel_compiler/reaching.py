"""A kernel that reaches wherever it is told, in each way that a kernel can."""

from adaptive_index.engine.kernels.arguments import FloatMatrix, Floats
from adaptive_index.engine.kernels.language import kernel, simd, subroutine

READ, WRITE, ROW, SLICE, LOAD, STORE, IN_SUBROUTINE = range(7)


@kernel
def reach(values: Floats, matrix: FloatMatrix, way: int, place: int) -> None:
    if way == READ:
        values[0] = values[place]
    elif way == WRITE:
        values[place] = 1
    elif way == ROW:
        values[0] = matrix[0, place]
    elif way == SLICE:
        values[0] = values[8:16][place]
    elif way == LOAD:
        simd.store(values, 0, simd.load(values, place))
    elif way == STORE:
        simd.store(values, place, simd.load(values, 0))
    else:
        _write(values, place)


@subroutine
def _write(values: Floats, place: int) -> None:
    values[place] = 1

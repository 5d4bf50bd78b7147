"""Every amount by which a filter's bound is loosened so that it stays a proof. docs/scan.md derives them."""

from typing import NamedTuple

FLOAT32_ROUNDING = 2.0**-24


class Allowances(NamedTuple):
    # The plain scan
    product: float  # times the squared lengths of row and query
    summing: float  # times a float32 sum of terms that are not negative
    underflow: float  # of float32 squares and products
    # The pruned scan
    column_coding: float  # times the measured distance from a strip's rows to their column codes
    row_coding: float  # times the measured distance from a row to its row codes
    query_coding: float  # times the measured distance from a query to its codes
    position: float  # times the distances of query and block from the origin
    cancellation: float  # times the square of the distances of row and query from the block's centre
    relative: float  # times a distance
    least_distance: float  # below this, float32 squares underflow


def allowances(d: int, is_rotated: bool = False) -> Allowances:
    return Allowances(
        product=(2 * d + 32) * FLOAT32_ROUNDING,
        summing=(d + 32) * FLOAT32_ROUNDING,
        underflow=d * 2.0**-124,
        column_coding=1.0,
        row_coding=1.0,
        query_coding=1.0,
        position=(8 + is_rotated * d / 32) * FLOAT32_ROUNDING,
        cancellation=(d + 128) * FLOAT32_ROUNDING,
        relative=(d + 128) * FLOAT32_ROUNDING,
        least_distance=2.0**-50,
    )

"""Every amount by which a filter's bound is loosened so that it stays a proof. docs/scan.md derives them."""

from functools import lru_cache

from .arguments import Struct

FLOAT32_ROUNDING = 2.0**-24
# A vector is rounded to whole numbers before it is rotated, with a step that makes it one to two times this long.
ROTATED_LENGTH = 16_000


class Allowances(Struct):
    # Rows that are not prepared
    product: float  # times the squared lengths of row and query
    summing: float  # times a float32 sum of terms that are not negative
    narrowing: float  # times the length of a query, if it or the rows are float64
    underflow: float  # of float32 squares and products
    scoring: float  # times the lengths of row and query, under inner product
    # All codes
    row_coding: float  # times the measured distance from a row to its 8-bit codes
    query_coding: float  # times the measured distance from a query to its codes
    # A layout
    column_coding: float  # times the measured error of a row's 4-bit codes
    rotating: float  # times the length of a row's offset
    remainder: float  # times the product of the lengths that row and query have outside the columns read
    position: float  # times the distances of query and block from the origin
    cancellation: float  # times the squared distances of row and query from the block's centre
    relative: float  # times a distance
    least_distance: float  # below this, float32 squares underflow


@lru_cache(maxsize=64)
def allowances(d: int, is_rotated: bool = False) -> Allowances:
    return Allowances(
        product=(2 * d + 32) * FLOAT32_ROUNDING,
        summing=min((d + 32) * FLOAT32_ROUNDING, 0.9),  # no partial sum has more than a quarter of the terms
        narrowing=3 * FLOAT32_ROUNDING,
        underflow=d * 2.0**-124,
        scoring=(d + 32) * 2.0**-52,
        row_coding=1.0,
        query_coding=1.0,
        column_coding=1.0,
        rotating=is_rotated * 0.51 * d**0.5 / ROTATED_LENGTH,
        remainder=1.0,
        position=(8 + is_rotated * d / 32) * FLOAT32_ROUNDING,
        cancellation=(d + 128) * FLOAT32_ROUNDING,
        relative=(d + 128) * FLOAT32_ROUNDING,
        least_distance=2.0**-50,
    )

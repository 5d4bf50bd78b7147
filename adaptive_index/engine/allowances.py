"""Every amount by which a filter's bound is loosened so that it stays a proof. docs/scan.md derives them."""

from typing import NamedTuple

FLOAT32_ROUNDING = 2.0**-24


class Allowances(NamedTuple):
    # The plain scan's float32 product
    product: float  # times the squared lengths of row and query
    underflow: float
    # The pruned scan
    row_coding: float  # times the measured distance from a row to its codes
    query_coding: float  # the same for the query
    row_rounding: float  # times a row's distance from its block's anchor
    position_rounding: float  # times the distances of query and block from the origin
    relative: float  # times the radius: float32 sums, and the rounding of the score itself


def allowances(d: int, rotated_width: int = 0) -> Allowances:
    return Allowances(
        product=(2 * d + 32) * FLOAT32_ROUNDING,
        underflow=d * 2.0**-124,
        row_coding=1.0,
        query_coding=1.0,
        row_rounding=(8 + 1.01 * (d + 4) * rotated_width**0.5) * FLOAT32_ROUNDING,
        position_rounding=16 * FLOAT32_ROUNDING,
        relative=(d + 128) * FLOAT32_ROUNDING,
    )

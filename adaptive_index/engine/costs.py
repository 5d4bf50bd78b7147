"""Rough times in nanoseconds on one core. They steer when to prepare and when to use threads, never an answer.

They are formulas and not clock readings, so that a program takes the same path on every run.
"""

from .basis import can_repay_rotation
from .metric import Kind
from .plain import FEWEST_FOR_PRODUCT

THREAD_HANDOVER = 150e3  # a thread is worth waking for at least this much work
BRIEF = 100e6  # Ctrl-C can wait this long
_TRANSCENDENTAL = (Kind.LP, Kind.KL, Kind.JEFFREY)


def plain_scan(kind: int, queries: int, rows: int, d: int) -> float:
    if kind > Kind.INNER_PRODUCT:
        return queries * rows * (d + 16) * (20 if kind in _TRANSCENDENTAL else 0.2)
    streaming = 2 + 0.1 * d
    if queries < FEWEST_FOR_PRODUCT:
        return rows * (streaming + queries * (2 + 0.03 * d))
    return rows * (streaming + max(queries, 32) * (0.1 + 0.011 * d))


def saved_by_preparing(kind: int, queries: int, rows: int, d: int) -> float:
    return 0.7 * plain_scan(kind, queries, rows, d)


def verifying(rows: float, d: int) -> float:
    return rows * (30 + 0.3 * d)


def rows_worth_verifying(kind: int, queries: int, rows: int, d: int) -> float:
    """Return the rows per query at which a pruned scan, with a race that drops little, is no sooner than the plain."""
    return 0.6 * plain_scan(kind, queries, rows, d) / verifying(queries, d)


def pruned_scan(queries: int, coordinates: float, verified: float, d: int) -> float:
    return queries * 2e3 + coordinates * (0.03 if queries < FEWEST_FOR_PRODUCT else 0.01) + verifying(verified, d)


def preparing(rows: int, d: int, rotation: str | None) -> float:
    cost = 3e6 + rows * (700 + 4.5 * d)
    if rotation == "pca" or (rotation == "auto" and can_repay_rotation(rows, d)):
        cost += 0.25 * d**3 + 0.008 * rows * d * d
    return cost

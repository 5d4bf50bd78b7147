"""The account that a search gives of its own work."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Explanation:
    """What a search did, as an index's `explain` reports it.

    Attributes:
        path: "pruned" if the prepared layout answered most queries, "plain" if every selected row was read, or "faiss"
            for a metric that is left to faiss.
        reason: Why that path was taken, in a sentence.
        fraction_read: The coordinates read, as a share of queries x rows x d. It can pass 1 where a row was read in
            several forms, and it leaves out the final float64 scores.
        rows_verified: How many float64 scores were computed, over all queries.
    """

    path: str
    reason: str
    fraction_read: float
    rows_verified: int

"""The account that a search gives of its own work."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Explanation:
    """What a search did.

    Attributes:
        path: "pruned" if the prepared layout answered most queries, else "plain".
        reason: Why that path was taken, in a sentence.
        fraction_read: Coordinates that the scan read, as a share of queries * rows * d. A row that the pruned
            path goes on to verify is read once more in full, which `rows_verified` counts.
        rows_verified: Float64 scores computed, over all queries.
    """

    path: str
    reason: str
    fraction_read: float
    rows_verified: int

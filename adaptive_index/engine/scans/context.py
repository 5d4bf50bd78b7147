"""What the parts of a search share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..kernels.allowances import Allowances
from ..kernels.scans.delivering import Share
from ..kernels.scoring import Problem, Scoring
from ..kernels.stages.collecting import Collector
from ..metric import Metric
from ..planner import Planner
from ..runtime.threads import run
from ..tuning import Tuning

ALONE = Share(0, 1)


class Context(NamedTuple):
    """What all searches of one engine share."""

    metric: Metric
    scoring: Scoring
    allow: Allowances
    tuning: Tuning
    planner: Planner


class Chunk(NamedTuple):
    """Some queries that are searched together."""

    problem: Problem
    collector: Collector
    threads: int  # the most that may share its work


def share_out(work: Callable[[Share], object], threads: int, stop: np.ndarray) -> None:
    if threads == 1:
        work(ALONE)
    else:
        run(work, [Share(thread, threads) for thread in range(threads)], threads, stop)

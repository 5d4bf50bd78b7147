"""Where the gain comes from: faiss flat time / ours as codes, clustering, rotating and the order are added."""

from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
from common import MODES, filled, measuring, parser, search_times

import adaptive_index as ai
from adaptive_index.engine.layout import blocks, building

# Each is (clustered, rotation, ordering).
STAGES = {
    "Codes, in stored order": (False, None, "natural"),
    "+ clustering": (True, None, "natural"),
    "+ rotation, variance order": (True, "auto", "variance"),
    "+ adaptive order (the default)": (True, "auto", "adaptive"),
}


def blocks_as_stored(points, ids, *arguments):
    *_, most, _threads, _stop = arguments
    return np.array_split(ids, -(-len(ids) // most))


def build(base, clustered, rotation, ordering):
    with ExitStack() as patches:
        if not clustered:  # the index has no switch for this, since no user would want one
            patches.enter_context(patch.object(building, "split_into_blocks", blocks_as_stored))
            patches.enter_context(patch.object(blocks, "order_into_strips", lambda points, *_: np.arange(len(points))))
        return filled(ai.AdaptiveFlatIndex(base.shape[1], ordering=ordering, rotation=rotation), base)


def main():
    with measuring(parser(__doc__)) as options:
        for name, base, queries in options.each_set():
            indexes = [filled(ai.make_index("faiss-flat", base.shape[1]), base)]
            indexes += [build(base, *stage) for stage in STAGES.values()]
            alone, batch = (search_times(indexes, queries, size, options.repeats) for size in MODES.values())
            print(f"{name:<34}{'alone':>8}{'batch':>8}")
            for place, stage in enumerate(STAGES, 1):
                print(f"{stage:<34}{alone[0] / alone[place]:>8.2f}{batch[0] / batch[place]:>8.2f}", flush=True)


if __name__ == "__main__":
    main()

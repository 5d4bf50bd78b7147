"""Where the gain comes from: faiss flat time / ours as quantising, clustering, rotating and the order are added."""

from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
from common import compile_kernels, filled, load, parser, search_times

import adaptive_index as ai
from adaptive_index.engine import coding, preparing
from adaptive_index.harness.timing import held_to

# Each is (clustered, rotation, ordering).
STAGES = {
    "Codes, in stored order": (False, None, "natural"),
    "+ clustering": (True, None, "natural"),
    "+ rotation, variance order": (True, "auto", "variance"),
    "+ adaptive order (the default)": (True, "auto", "adaptive"),
    "No rotation, variance order": (True, None, "variance"),
    "No rotation, adaptive order": (True, None, "adaptive"),
}


def blocks_as_stored(points, ids, most, threads, stop):
    return np.array_split(ids, -(-len(ids) // most))


def build(base, clustered, rotation, ordering):
    with ExitStack() as patches:
        if not clustered:  # the index has no switch for this, since no user would want one
            patches.enter_context(patch.object(preparing, "split_into_blocks", blocks_as_stored))
            patches.enter_context(patch.object(coding, "order_into_tiles", lambda points: np.arange(len(points))))
        return filled(ai.AdaptiveFlatIndex(base.shape[1], ordering=ordering, rotation=rotation), base)


def main():
    options = parser(__doc__).parse_args()
    compile_kernels()
    with held_to(1):
        for name in options.sets:
            base, queries = load(options.folder, name)
            indexes = [filled(ai.make_index("faiss-flat", base.shape[1]), base)]
            indexes += [build(base, *stage) for stage in STAGES.values()]
            alone, batch = (
                search_times(indexes, queries[: max(size, 200)], size, options.repeats) for size in (1, 1000)
            )
            print(f"{name:<34}{'alone':>8}{'batch':>8}")
            for place, stage in enumerate(STAGES, 1):
                print(f"{stage:<34}{alone[0] / alone[place]:>8.1f}{batch[0] / batch[place]:>8.1f}", flush=True)


if __name__ == "__main__":
    main()

"""Searches as a user would. It prints the instruction set in use, and a digest of the answers' bits."""

import hashlib

import numpy as np

from adaptive_index import faiss, make_index
from adaptive_index.engine.runtime.library import INSTRUCTION_SET

# The data has the same bits everywhere, which a product of floats would not have.
rng = np.random.default_rng(0)
vectors = rng.integers(-99, 99, (6000, 4)) @ rng.integers(-99, 99, (4, 40)) + rng.integers(0, 99, (6000, 40))
rows, queries = np.split(vectors.astype(np.float32) / np.float32(777), [-40])

answers = []
for metric in (faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT, faiss.METRIC_L1):
    index = faiss.IndexFlat(40, metric)
    index.add(rows)
    answers += index.search(queries, 5)
    index.prepare()
    answers += *index.search(queries, 5), *index.search(queries[:1], 5)
    assert index.explain(queries[:1], 5).path == "pruned"
paper = make_index("paper-scan", 40)
paper.add(rows)
assert (paper.search(queries, 5)[1] == answers[1]).all()
print(INSTRUCTION_SET.name, hashlib.sha256(b"".join(answer.tobytes() for answer in answers)).hexdigest()[:16])

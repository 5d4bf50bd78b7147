"""The one right answer, restated in plain numpy. It shares no code with the package."""

import numpy as np

PADDING = np.finfo(np.float32).max


def ordered_sum(terms):
    """Sum the last axis: term j goes to partial sum j mod 16, and the 16 are folded by halves."""
    partial = np.zeros((*terms.shape[:-1], 16))
    for start in range(0, terms.shape[-1], 16):
        chunk = terms[..., start : start + 16]
        partial[..., : chunk.shape[-1]] += chunk
    for half in (8, 4, 2, 1):
        partial = partial[..., :half] + partial[..., half:]
    return partial[..., 0]


def scores(rows, query, metric="l2"):
    """Float64 scores of one query against every row, for "l2", "ip", "l1" or "linf"."""
    rows, query = np.asarray(rows, np.float64), np.asarray(query, np.float64)
    with np.errstate(all="ignore"):
        if metric == "ip":
            return ordered_sum(rows * query)
        gaps = np.abs(rows - query)
        if metric == "linf":
            return gaps.max(axis=1)
        return ordered_sum({"l2": gaps * gaps, "l1": gaps}[metric])


def _flags_of(allowed, query):
    """`allowed` has a flag for each row, or such flags for each query."""
    return True if allowed is None else allowed[query] if np.ndim(allowed) == 2 else allowed


def nearest(rows, queries, k, metric="l2", allowed=None, groups=None):
    """Float64 scores and ids, best first and then by id, padded with the worst infinity and -1."""
    sign = -1 if metric == "ip" else 1
    rows = np.asarray(rows, np.float64)
    best_scores, best_ids = np.full((len(queries), k), sign * np.inf), np.full((len(queries), k), -1)
    for i, query in enumerate(queries):
        all_scores = scores(rows, query, metric)
        ids = np.flatnonzero(~np.isnan(all_scores) & _flags_of(allowed, i))
        ids = ids[np.argsort(sign * all_scores[ids], kind="stable")]
        ids = (ids if groups is None else ids[np.sort(np.unique(groups[ids], return_index=True)[1])])[:k]
        best_scores[i, : len(ids)], best_ids[i, : len(ids)] = all_scores[ids], ids
    return best_scores, best_ids


def search(rows, queries, k, metric="l2", allowed=None, groups=None):
    """`nearest` in faiss's convention: D is float32, and padded with the largest float32."""
    best_scores, ids = nearest(rows, queries, k, metric, allowed, groups)
    with np.errstate(over="ignore"):
        return np.where(ids < 0, -PADDING if metric == "ip" else PADDING, best_scores.astype(np.float32)), ids


def within(rows, queries, radius, metric="l2", allowed=None):
    """Limits, float64 scores and ids of the rows strictly better than the radius, by ascending id."""
    rows, limits, found_scores, found_ids = np.asarray(rows, np.float64), [0], [np.empty(0)], [np.empty(0, np.int64)]
    for i, query in enumerate(queries):
        all_scores = scores(rows, query, metric)
        inside = all_scores > radius if metric == "ip" else all_scores < radius
        ids = np.flatnonzero(inside & _flags_of(allowed, i))
        limits.append(limits[-1] + len(ids))
        found_scores.append(all_scores[ids])
        found_ids.append(ids)
    return np.array(limits), np.concatenate(found_scores), np.concatenate(found_ids)

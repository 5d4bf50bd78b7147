"""The index in the hands of faiss's C++."""

import faiss
import numpy as np
import pytest

import adaptive_index as ai
from tests import oracle
from tests.flat.support import METRICS, QUERIES, ROWS, D, assert_exact, filled, hands_over, is_pruned, vectors

pytestmark = hands_over
NEAREST = oracle.search(ROWS, QUERIES, 1)[1]


@pytest.mark.parametrize("metric", ["l2", "ip"])
def test_faiss_saves_and_clones_it_at_no_cost_to_the_fast_path(metric, tmp_path):
    index, plain = filled(metric=metric, prepared=True), faiss.IndexFlat(D, METRICS[metric])
    plain.add(ROWS)
    assert isinstance(index, faiss.IndexFlat)
    faiss.write_index(index, str(tmp_path / "index"))
    assert (tmp_path / "index").read_bytes() == faiss.serialize_index(plain).tobytes()
    np.testing.assert_array_equal(faiss.serialize_index(index), faiss.serialize_index(plain))
    clone = faiss.clone_index(index)
    np.testing.assert_array_equal(clone.reconstruct_n(), ROWS)
    clone.reset()
    assert is_pruned(index)
    assert_exact(index, ROWS, metric)


@pytest.mark.parametrize("description", ["Flat", "IDMap,Flat"])
def test_looking_for_an_ivf_to_tune_keeps_the_fast_path(description):
    index = ai.from_faiss(faiss.index_factory(D, description))
    index.add_sa_codes(ROWS.view(np.uint8), np.arange(len(ROWS)))
    index.prepare()
    assert faiss.try_extract_index_ivf(index) is None
    for attempt in (
        lambda: faiss.extract_index_ivf(index),
        lambda: faiss.ParameterSpace().set_index_parameter(index, "nprobe", 8),
        lambda: faiss.ParameterSpace().set_index_parameters(index, "nprobe=8"),
    ):
        with pytest.raises(RuntimeError):
            attempt()
    assert is_pruned(index)


def test_inside_a_pre_transform():
    index = ai.AdaptiveFlatIndex(D)
    wrapper = faiss.IndexPreTransform(faiss.RandomRotationMatrix(D, D), index)
    wrapper.train(ROWS)
    wrapper.add(ROWS)
    np.testing.assert_array_equal(wrapper.search(QUERIES, 1)[1], NEAREST)
    assert_exact(index, wrapper.chain.at(0).apply(ROWS))


def test_inside_shards():
    parts, shards = [ai.AdaptiveFlatIndex(D) for _ in range(2)], faiss.IndexShards(D)
    for part in parts:
        shards.add_shard(part)
    shards.add(ROWS)
    np.testing.assert_array_equal(shards.search(QUERIES, 1)[1], NEAREST)
    assert_exact(parts[1], ROWS[1500:])


def test_as_an_ivf_quantizer():
    quantizer = ai.AdaptiveFlatIndex(D)
    ivf = faiss.IndexIVFFlat(quantizer, D, 8)
    ivf.train(ROWS)
    ivf.add(ROWS)
    ivf.nprobe = 8
    np.testing.assert_array_equal(ivf.search(QUERIES, 1)[1], NEAREST)
    assert_exact(quantizer, ivf.quantizer.reconstruct_n(0, 8))


def test_a_refill_from_cpp_with_the_same_count_and_last_row_is_seen():
    index = ai.AdaptiveFlatIndex(D)
    wrapper = faiss.IndexIDMap(index)
    for rows in (ROWS, np.vstack([vectors(len(ROWS) - 1, seed=5), ROWS[-1:]])):
        wrapper.reset()
        wrapper.add_with_ids(rows, np.arange(len(rows)))
        index.prepare()
        assert_exact(index, rows)
    explanation = index.explain(QUERIES, 5)
    assert explanation.path == "plain"
    assert "handed over" in explanation.reason
    assert "IndexIDMap" in explanation.reason

    adopted = ai.from_faiss(index)
    adopted.prepare()
    assert is_pruned(adopted)


WAYS_TO_THE_ROWS = {
    "get_xb": lambda index: faiss.rev_swig_ptr(index.get_xb(), ROWS.size),
    "codes": lambda index: faiss.rev_swig_ptr(index.codes.data(), ROWS.nbytes).view(np.float32),
    "downcast": lambda index: faiss.rev_swig_ptr(faiss.downcast_index(index).get_xb(), ROWS.size),
}


@pytest.mark.parametrize("reach", WAYS_TO_THE_ROWS.values(), ids=WAYS_TO_THE_ROWS)
def test_rows_written_through_a_pointer_long_after_it_was_taken_are_seen(reach):
    index, other = filled(prepared=True), vectors(len(ROWS), seed=6)
    memory = reach(index)
    index.prepare()
    assert_exact(index, ROWS)
    memory[:] = other.ravel()
    assert_exact(index, other)


def test_a_function_that_merely_shares_a_read_only_ones_name_is_not_trusted():
    def write_index(index):
        return index.this

    index = filled(prepared=True)
    write_index(index)
    assert not is_pruned(index)


def test_a_metric_changed_through_an_alias_is_seen():
    index = filled(prepared=True)
    alias = faiss.downcast_index(index)
    assert_exact(index, ROWS)
    alias.metric_type = faiss.METRIC_L1
    assert_exact(index, ROWS, "l1")


def test_filled_by_hand():
    index = ai.AdaptiveFlatIndex(D)
    index.ntotal = len(ROWS)
    assert (index.search(QUERIES, 1)[1] == -1).all()  # no row is read that is not there
    faiss.copy_array_to_vector(ROWS.view(np.uint8).ravel(), index.codes)
    assert_exact(index, ROWS)


def test_raw_methods_and_clustering():
    index, clustering = filled(prepared=True), faiss.Clustering(D, 5)
    index.add_c(len(QUERIES), faiss.swig_ptr(QUERIES))
    assert_exact(index, np.vstack([ROWS, QUERIES]))
    for seed in (1, 2):
        clustering = faiss.Clustering(D, 5)
        clustering.seed = seed
        clustering.train(ROWS[:500], index)
        assert_exact(index, faiss.vector_to_array(clustering.centroids).reshape(5, D))


@pytest.mark.parametrize(("metric", "kind"), [("l2", faiss.IndexFlatL2), ("ip", faiss.IndexFlatIP)])
def test_merged_into_faisss_own(metric, kind):
    index, theirs = filled(metric=metric, prepared=True), kind(D)
    theirs.merge_from(index)
    np.testing.assert_array_equal(theirs.reconstruct_n(), ROWS)
    assert_exact(index, ROWS[:0], metric)

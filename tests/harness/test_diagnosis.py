import math
import tracemalloc

import numpy as np
import pytest

from adaptive_index.harness.diagnosis import Gain, diagnose
from adaptive_index.harness.workload import load_workload


def test_a_flat_sheet_in_many_dimensions_is_recognised():
    rng = np.random.default_rng(0)
    rows = rng.uniform(size=(12_000, 4)) @ np.linalg.qr(rng.standard_normal((64, 4)))[0].T + 50
    found = diagnose(load_workload(rows), 10)
    assert found.participation_ratio == pytest.approx(4, abs=0.05)
    assert found.components_95 == 4
    assert found.intrinsic_dimension == pytest.approx(4, abs=0.5)
    assert found.correlation == pytest.approx(np.abs(np.corrcoef(rows.T))[np.triu_indices(64, 1)].mean(), abs=0.01)
    assert 0 < found.fraction_read < 0.3


def test_independent_columns_share_the_variance_and_constant_ones_are_left_out():
    rows = np.random.default_rng(0).standard_normal((5000, 12))
    rows[:, 10:] = 0.1
    found = diagnose(load_workload(rows), 10)
    assert found.correlation < 0.03
    assert found.participation_ratio == pytest.approx(10, abs=0.1)
    assert found.components_95 == 10


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_identical_rows_leave_the_statistics_undefined():
    found = diagnose(load_workload(np.ones((30, 3))), 10)
    assert all(map(math.isnan, (found.correlation, found.participation_ratio, found.intrinsic_dimension)))
    assert str(found).count("n/a") == 3


def test_few_wide_rows_need_no_matrix_of_all_pairs_of_columns():
    d, directions = 6000, np.linalg.qr(np.random.default_rng(0).standard_normal((12, 3)))[0].T
    workload = load_workload(np.repeat(np.vstack([directions, -directions]), d // 12, axis=1), np.zeros((1, d)))
    diagnose(workload, 1)  # loads the kernels, and gives this thread the working memory that it keeps
    tracemalloc.start()
    found = diagnose(workload, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * d * d / 4
    assert (found.components_95, found.participation_ratio) == (3, pytest.approx(3))
    assert found.correlation == pytest.approx(np.abs(np.corrcoef(workload.base[:, :: d // 12].T)).mean(), abs=1e-3)


@pytest.mark.parametrize(
    ("gain", "words"),
    [
        (Gain(17.26, 1234), "17 times faiss's speed, which repays preparing after about 1,200 queries"),
        (Gain(1.1, 10**7), "no gain"),
        (Gain(0.456, math.inf), "no gain (0.46 times faiss's speed)"),
    ],
)
def test_a_gain_is_told_in_round_numbers_and_noise_is_none(gain, words):
    assert str(gain) == words


def test_the_last_line_is_a_verdict_on_measured_times(monkeypatch):
    def times(jobs, repeats):
        return dict(zip(jobs, [[1], [4], [10], [2]], strict=True))  # ours and then faiss's, each alone and in a batch

    monkeypatch.setattr("adaptive_index.harness.racing.interleaved", times)
    verdict = str(diagnose(load_workload(np.eye(20), 1), 10)).splitlines()[-1]
    assert verdict.startswith("Verdict: one query at a time, expect 10 times faiss's speed, which repays preparing")
    assert verdict.endswith("in batches, expect no gain (0.5 times faiss's speed).")

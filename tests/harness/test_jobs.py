from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import adaptive_index as ai
from adaptive_index import faiss
from adaptive_index.cli import main
from adaptive_index.harness import datasets, job_comparison
from adaptive_index.harness.jobs import JOBS, Library
from adaptive_index.harness.workload import load_workload
from tests import oracle

BASE, QUERIES = datasets.load("clusters", n=1200, d=12, queries=7)
SHORT_JOBS = {name: replace(job, queries=9) for family in JOBS.values() for name, job in family.items()}


@pytest.mark.parametrize("job", SHORT_JOBS.values(), ids=SHORT_JOBS)
def test_each_query_of_a_job_finds_the_nearest_of_the_rows_that_it_is_said_to_search(job):
    rows, queries = job.data(BASE, QUERIES)
    found = job.start(Library(ai.AdaptiveFlatIndex, faiss.IndexIDMap), rows, queries)()
    assert found.shape == (9, job.k)
    for number, query in enumerate(queries):
        ids = job.searched(number, len(rows))
        nearest = oracle.search(rows[ids], query[None], job.k)[1][0]
        np.testing.assert_array_equal(found[number], np.where(nearest < 0, -1, ids[nearest]))


def test_the_command_times_and_judges_a_job_of_each_kind(monkeypatch, tmp_path, capsys):
    jobs = {type(job): job for job in SHORT_JOBS.values()}
    monkeypatch.setattr(job_comparison, "JOBS", {"all": jobs})
    np.savez(tmp_path / "a.npz", base=BASE, queries=QUERIES)
    options = ["--jobs", "--metric", "cosine", "--repeats", "1", "--csv", str(tmp_path / "a.csv")]
    assert main(["compare", str(tmp_path / "a.npz"), *options]) == 0
    table = pd.read_csv(tmp_path / "a.csv")
    assert table.missed.tolist() == [0] * len(jobs)
    np.testing.assert_allclose(table.speedup, table.faiss_seconds / table.seconds)
    assert "first call, 9 queries, k = 1000" in capsys.readouterr().out


def test_a_wrong_answer_is_counted(monkeypatch):
    class SkipsTheNearest(ai.AdaptiveFlatIndex):
        def search(self, x, k, **options):
            return [part[:, 1:] for part in super().search(x, k + 1, **options)]

    monkeypatch.setattr(job_comparison, "AdaptiveFlatIndex", SkipsTheNearest)
    monkeypatch.setattr(job_comparison, "JOBS", {"one": {"range": SHORT_JOBS["id range"]}})
    assert job_comparison.compare_jobs(load_workload(BASE, QUERIES), "auto", 1, 1).missed[0] == 4

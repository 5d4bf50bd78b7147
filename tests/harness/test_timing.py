import time

import faiss
import pytest
from threadpoolctl import threadpool_info

from adaptive_index.harness.timing import held_to, interleaved


def test_jobs_take_turns_and_each_gets_its_own_times():
    calls = []
    times = interleaved({"a": lambda: calls.append("a"), "b": lambda: (calls.append("b"), time.sleep(0.01))}, 3)
    assert calls == list("ababab")
    assert len(times["a"]) == len(times["b"]) == 3
    assert min(times["b"]) >= 0.01


def thread_counts():
    return [faiss.omp_get_max_threads(), *(pool["num_threads"] for pool in threadpool_info())]


def test_every_library_is_held_and_then_released_even_after_an_error():
    with held_to(2):
        before = thread_counts()
        with held_to(1):
            assert set(thread_counts()) == {1}
        with pytest.raises(ZeroDivisionError), held_to(1):
            _ = 1 / 0
        assert thread_counts() == before
        assert before[0] == 2

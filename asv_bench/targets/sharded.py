"""Two one-thread Dask workers against one single-thread index, in batches of 1000.

Also prints the measured inputs of the estimate in docs/dask.md, and the estimate itself.
"""

from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from common import K, measuring, parser
from distributed import Client, LocalCluster

from adaptive_index.distributed import ShardedIndex
from adaptive_index.flat import AdaptiveFlatIndex
from adaptive_index.harness.timing import interleaved

TARGET, WORKERS = 1.3, 2
BILLION_WORKERS, BILLION_THREADS = 16, 16


def measure(name, base, queries, repeats):
    settings = {"n_workers": WORKERS, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with TemporaryDirectory() as folder, LocalCluster(**settings) as cluster, Client(cluster) as client:
        whole = AdaptiveFlatIndex(base.shape[1])
        whole.add(base)
        whole.prepare()
        expected = whole.search(queries, K)

        few, everything = Path(folder, "few.npy"), Path(folder, "base.npy")
        np.save(few, base[:40_000])
        np.save(everything, base)
        ShardedIndex(client, few, shard_rows=10_000).search(queries, K)  # the workers load their kernels
        start = perf_counter()
        sharded = ShardedIndex(client, everything, shard_rows=-(-len(base) // WORKERS))
        prepare_seconds = perf_counter() - start
        np.testing.assert_equal(sharded.search(queries, K), expected)

        jobs = {"whole": lambda: whole.search(queries, K), "sharded": lambda: sharded.search(queries, K)}
        times = {name: median(taken) for name, taken in interleaved(jobs, repeats).items()}
        row_bytes = client.nbytes()["shard"] / len(base)

    print(
        f"{name}, {len(base):,} x {base.shape[1]}, {len(queries)} queries a batch, k = {K}; the answers are the same\n"
    )
    print("one index s   two workers s   ratio   target")
    print(f"{times['whole']:11.3f}   {times['sharded']:13.3f}   {times['whole'] / times['sharded']:5.2f}   {TARGET:6}")

    prepare, query = (taken * WORKERS * 1e6 / len(base) for taken in (prepare_seconds, times["sharded"]))
    threads = BILLION_WORKERS * BILLION_THREADS
    print(f"""
Measured
  B  bytes per prepared row                                  {row_bytes:8.0f}
  P  thread-seconds to load and prepare a million rows       {prepare:8.2f}
  Q  thread-seconds for a batch of 1000 on a million rows    {query:8.3f}
Estimate for a billion rows on {BILLION_WORKERS} workers of {BILLION_THREADS} threads
  shards in all, GB                                          {row_bytes:8.0f}
  memory for each worker, with Dask's headroom, GB           {row_bytes / 0.6 / BILLION_WORKERS:8.0f}
  preparing, seconds                                         {1000 * prepare / threads:8.1f}
  a batch of 1000, seconds                                   {1000 * query / threads:8.1f}""")


def main():
    with measuring(parser(__doc__, sets=["sift"], repeats=9)) as options:
        for name, base, queries in options.each_set():
            measure(name, base, queries, options.repeats)


if __name__ == "__main__":
    main()

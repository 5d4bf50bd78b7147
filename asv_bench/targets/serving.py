"""The index as a live service uses it, behind an IndexIDMap2: restarts, ingest, filters and removals.

A request is one query, and a scan is faiss's time for one on the same index. This needs Linux. The index file goes in
the folder for temporary files, which must be on a disk for the part `cold`; TMPDIR chooses another.
"""

import ctypes
import mmap
import os
import re
from concurrent.futures import ProcessPoolExecutor
from functools import cached_property, partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import faiss
import numpy as np
from common import PEER_QUERIES, K, measuring, median_seconds, parser, per_query, show, show_ratio

import adaptive_index.faiss as swap
from adaptive_index.harness.timing import seconds

REQUESTS, COLD_REQUESTS, ROWS_AT_ONCE = 600, 200, 20


class Service:
    """One set, with ids that are neither its positions nor in order."""

    def __init__(self, name, base, queries, folder, options):
        self.name, self.base, self.queries, self.options, self._folder = name, base, queries, options, folder
        self.ids = 10**9 + 7 * np.random.default_rng(0).permutation(len(base))

    def index(self, library, rows=None):
        index = library.IndexIDMap2(library.IndexFlatL2(self.base.shape[1]))
        index.add_with_ids(self.base[:rows], self.ids[:rows])
        if library is swap:
            index.prepare()
        return index

    @cached_property
    def theirs(self):
        return self.index(faiss)

    @cached_property
    def ours(self):
        return self.index(swap)

    def scan(self):
        return per_query([(partial(self.theirs.search, k=K), self.queries[:PEER_QUERIES], 1)], self.options.repeats)[0]

    def file(self, layout):
        path = Path(self._folder, f"layout-{layout}.faiss")
        if not path.exists():
            swap.write_index(self.ours, path, layout=layout)
        return path

    def show(self, label, value, target=None, detail=""):
        show(f"{self.name}: {label}", value, target, detail, at_most=True)


def in_new_process(job, *arguments, **variables):
    with (
        patch.dict(os.environ, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", **variables),
        ProcessPoolExecutor(1, get_context("spawn")) as process,
    ):
        return process.submit(job, *arguments).result()


def request_times(index, queries):
    return np.array([seconds(partial(index.search, query[None], K)) for query in queries])


def process_figure(file, field):
    return int(re.search(rf"^{field}:\s+(\d+)", Path("/proc/self", file).read_text(), re.MULTILINE)[1])


def private_bytes():
    return 1024 * process_figure("status", "RssAnon")


def start_mapped(path, queries):
    """Return the seconds to the first answer, and the private bytes before mapping and after all requests."""
    before, opened = private_bytes(), []
    first = seconds(lambda: opened.append(swap.read_index(path, faiss.IO_FLAG_MMAP_IFC, verify=False)))
    (index,) = opened
    if not index.is_prepared:
        raise RuntimeError(f"the layout in {path} was not used")
    return first + request_times(index, queries)[0], before, private_bytes()


def restart(service):
    path, queries = service.file(layout=True), service.queries[:REQUESTS]
    runs = [in_new_process(start_mapped, path, queries) for _ in range(service.options.repeats)]
    first, before, after = np.median(runs, axis=0)
    service.show("seconds from mapping to the first pruned answer", first, 0.3)
    detail = f"{(after - before) / 1e6:.0f} MB, beyond {before / 1e6:.0f} MB for Python and the libraries"
    service.show("private memory of mapping / the vectors' bytes", (after - before) / service.base.nbytes, 0.15, detail)


def start_unprepared(path, queries):
    index = swap.read_index(path)
    times, is_prepared = request_times(index, queries), index.is_prepared
    return times, is_prepared


def first_requests(service):
    """From a file with no layout, so that preparing happens beside the requests."""
    times, prepared = in_new_process(start_unprepared, service.file(layout=False), service.queries[:REQUESTS])
    detail = f"median {np.median(times):.4f}, all {times.sum():.1f}; {'' if prepared else 'not '}prepared by then"
    service.show(f"seconds for the slowest of the first {len(times)} requests", times.max(), 1, detail)


def ingest(service):
    """A scan grows with the index, so each time is set against a scan of the rows at that moment."""
    base, ids, queries = service.base, service.ids, service.queries
    first = len(base) * 4 // 5
    starts = np.arange(first, len(base), ROWS_AT_ONCE)
    ours, theirs, scans = service.index(swap, first), service.index(faiss, first), service.scan() * starts / len(base)

    def add(index, start):
        return seconds(partial(index.add_with_ids, *(some[start : start + ROWS_AT_ONCE] for some in (base, ids))))

    rounds = [(add(ours, start), *request_times(ours, queries[[i % len(queries)]])) for i, start in enumerate(starts)]
    adds, requests = np.transpose(rounds)
    faiss_adds = np.array([add(theirs, start) for start in starts])
    for label, statistic, target in (("slowest", np.max, 3), ("median", np.median, 0.1)):
        detail = f"{statistic(requests) * 1e3:.2f} ms, of {len(requests)} requests"
        service.show(f"growing by a quarter: {label} request, in scans", statistic(requests / scans), target, detail)
    detail = f"{adds.max() * 1e3:.1f} ms; faiss's takes {faiss_adds.max() * 1e3:.1f} ms"
    service.show("growing by a quarter: slowest add, in scans", (adds / scans).max(), detail=detail)


def filters(service):
    """Making the selector is part of the request."""

    def request(library, index, wanted, query):
        index.search(query, K, params=library.SearchParameters(sel=library.IDSelectorBatch(wanted)))

    for share in (0.01, 0.1, 0.5):
        wanted = np.random.default_rng(1).choice(service.ids, max(1, int(share * len(service.ids))), replace=False)
        calls = [
            (partial(request, faiss, service.theirs, wanted), service.queries[:PEER_QUERIES], 1),
            (partial(request, swap, service.ours, wanted), service.queries[: 5 * PEER_QUERIES], 1),
        ]
        label = f"{service.name}: a new IDSelectorBatch of {share:.0%}, faiss / ours"
        show_ratio(label, per_query(calls, service.options.repeats), 5)


def removal(service):
    def remove(index, ids):
        index.remove_ids(next(ids))

    doomed = np.random.default_rng(2).choice(service.ids, (5 * service.options.repeats, 1), replace=False)
    jobs = [partial(remove, service.index(library), iter(doomed)) for library in (faiss, swap)]
    show_ratio(f"{service.name}: removing one id, faiss / ours", median_seconds(jobs, len(doomed)), 1)


def evict_rows(rows, path):
    """Drop a mapped index's rows from the page cache, which keeps whatever a process has mapped in."""
    address, size = (ctypes.c_size_t(n) for n in (rows.ctypes.data // mmap.PAGESIZE * mmap.PAGESIZE, rows.nbytes))
    if ctypes.CDLL(None, use_errno=True).madvise(address, size, mmap.MADV_DONTNEED):
        raise OSError(ctypes.get_errno(), "madvise failed")
    evict(path, rows.nbytes)  # the rows follow a header of under a hundred bytes


def evict(path, size):
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, size, os.POSIX_FADV_DONTNEED)


def serve_cold(path, queries):
    """Return the requests' times and the bytes that they read from disk, for each state of the page cache."""

    def measured(before_each=lambda: None):
        times, read = [], process_figure("io", "read_bytes")
        for query in queries:
            before_each()
            times.extend(request_times(index, [query]))
        return np.array(times), process_figure("io", "read_bytes") - read

    evict(path, path.stat().st_size)
    index = swap.read_index(path, faiss.IO_FLAG_MMAP_IFC)
    rows = index._store.rows()
    if str(path) not in next(line for line in mappings() if holds(line, rows.ctypes.data)):
        raise RuntimeError("the rows are not mapped, which needs faiss 1.11 or later")
    states = {"nothing cached at the start": measured(), "all that is read cached": measured()}
    return states | {"no row ever cached": measured(partial(evict_rows, rows, path))}


def mappings():
    return Path("/proc/self/maps").read_text().splitlines()


def holds(mapping, address):
    start, stop = (int(end, 16) for end in mapping.split()[0].split("-"))
    return start <= address < stop


def cold(service):
    path, scan, raw = service.file(layout=True).resolve(), service.scan(), service.base.nbytes
    states = in_new_process(serve_cold, path, service.queries[:COLD_REQUESTS])
    for state, (times, read) in states.items():
        detail = f"{np.median(times) / scan:.3f} scans; slowest {times.max() * 1e3:.1f} ms"
        detail += f"; {read / len(times) / 1e3:.0f} kB a request from disk"
        service.show(f"mapped, {state}: median ms", np.median(times) * 1e3, detail=detail)
    if not states["no row ever cached"][1]:
        print(f"Nothing was read from disk, so {path.parent} may be in memory; set TMPDIR to a folder on a disk.")
    layout = path.stat().st_size - service.file(layout=False).stat().st_size
    service.show("the layout, to keep cached / the vectors' bytes", layout / raw, detail=f"{layout / 1e6:.0f} MB")


def main():
    parts = {part.__name__: part for part in (restart, first_requests, ingest, filters, removal, cold)}
    with measuring(parser(__doc__, parts, sets=["sift"])) as options:
        for name, base, queries in options.each_set():
            with TemporaryDirectory() as folder:
                service = Service(name, base, queries, folder, options)
                show(f"{name}: ms for a scan", service.scan() * 1e3)
                for part in options.only:
                    parts[part](service)


if __name__ == "__main__":
    main()

"""All that concerns the process and not the search: threads, locks, forks, Ctrl-C, BLAS, compiling and its cache.

`threads` runs work on the `pool` or in the background, and `native` keeps those threads real under gevent. `loading`
gets kernels from the `cache`, the `shared_compiler` or the `private_compiler`.

No lock is taken in a `with` block, since Ctrl-C can leave such a lock held. Pass the work to a `Mutex` instead.
"""

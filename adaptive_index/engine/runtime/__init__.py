"""All that concerns the process and not the search: the kernels' library, threads, locks, forks, Ctrl-C and BLAS.

`threads` runs work on the `pool` or in the background, and `native` keeps those threads real under gevent.

No lock is taken in a `with` block, since Ctrl-C can leave such a lock held. Pass the work to a `Mutex` instead.
"""

"""All that concerns the process and not the search: threads, locks, forks, Ctrl-C, BLAS, compiling and its cache."""

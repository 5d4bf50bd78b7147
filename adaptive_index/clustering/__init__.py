"""Exact k-means on the engine, and faiss's interfaces to it.

`kmeans` and `ivf` have the classes that replace faiss's. `training` makes faiss's choices: the sample, the starting
centroids and the restarts. `lloyd` has the iterations, and `bounds` what lets them skip most centroids.
"""

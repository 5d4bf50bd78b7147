"""The compiled parts of k-means. docs/clustering.md derives their bounds."""

"""The plain scan, its numpy twin, and the stages of the pruned scan."""

"""The kernels that join the stages into scans. Only they know of seeding, budgets and threads."""

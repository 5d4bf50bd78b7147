"""Hook specifications, and the registry that finds their implementations."""

from adaptive_index.hooks.registry import backends, installed_plugins, make_index, ordering_source, orderings, origin
from adaptive_index.hooks.specs import hookimpl

__all__ = ["backends", "hookimpl", "installed_plugins", "make_index", "ordering_source", "orderings", "origin"]

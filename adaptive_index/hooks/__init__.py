"""Hook specifications, and the registry that finds their implementations."""

from adaptive_index.hooks.registry import Plugin, backends, installed_plugins, make_index, ordering_source, orderings
from adaptive_index.hooks.specs import Backend, hookimpl

__all__ = [
    "Backend",
    "Plugin",
    "backends",
    "hookimpl",
    "installed_plugins",
    "make_index",
    "ordering_source",
    "orderings",
]

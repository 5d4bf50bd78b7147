"""Finds plugins and looks names up in them. The built-ins come first, and the first plugin to offer a name keeps it."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

import pluggy
from faiss import METRIC_L2

from adaptive_index.engine import Ordering, OrderingSource
from adaptive_index.engine.runtime.forks import between_forks
from adaptive_index.hooks import specs

if TYPE_CHECKING:  # it takes long to import, so only a program that looks for plugins does
    from importlib.metadata import EntryPoint

Offers = Mapping[str, Callable[..., Any]]
OfferKind = Literal["orderings", "backends"]

DISTRIBUTION = "adaptive-index"
DEFAULT_NAME = "adaptive"  # of the ordering and of the backend
BUILT_IN = {kind: f"adaptive_index.builtin.{kind}" for kind in ("orderings", "backends")}


@dataclass(frozen=True)
class Plugin:
    """An installed plugin and its factories by name. One that failed to load has an `error` and offers nothing."""

    name: str
    entry_point: "EntryPoint" = field(repr=False)
    orderings: Offers = field(default_factory=dict)
    backends: Offers = field(default_factory=dict)
    error: str | None = None

    @property
    def distribution(self) -> str:
        return self.entry_point.dist.name if self.entry_point.dist else DISTRIBUTION

    @property
    def version(self) -> str:
        from importlib.metadata import version

        return self.entry_point.dist.version if self.entry_point.dist else version(DISTRIBUTION)


def installed_plugins() -> list[Plugin]:
    """Return every plugin, broken ones included, and warn of the names that clash."""
    _owners("orderings")
    _owners("backends")
    return _plugins()


def orderings() -> list[str]:
    """Return the sorted names that `ordering=` accepts: the built-in ones, and those of every installed plugin."""
    return sorted(_owners("orderings"))


def backends() -> list[str]:
    """Return the sorted names that `make_index` accepts: the built-in ones, and those of every installed plugin."""
    return sorted(_owners("backends"))


def make_index(name: str, d: int, metric: int = METRIC_L2) -> specs.Backend:
    """Make an empty index of one of the backends that `compare` can time.

    Args:
        name: One of `backends()`.
        d: The length of a vector.
        metric: A faiss metric number.

    Returns:
        An object with faiss's `train(x)`, `add(x)` and `search(x, k)`, where `x` is float32 of shape (n, d).

    Raises:
        ValueError: No plugin offers the name, or the backend cannot serve the metric.
    """
    return _factory("backends", name)(d, metric)


def ordering_source(ordering: str | Ordering | type[Ordering]) -> OrderingSource:
    """Resolve a registered name, or an object or class with `fit` and `scores`."""
    if isinstance(ordering, str):
        return OrderingSource(ordering, _factory("orderings", ordering))
    if not all(callable(getattr(ordering, method, None)) for method in ("fit", "scores")):
        raise TypeError(f"ordering must be one of {orderings()} or have fit and scores methods, not {ordering!r}")
    if isinstance(ordering, type):
        return OrderingSource(_class_name(ordering), ordering)
    return OrderingSource(_class_name(type(ordering)), lambda: ordering)


def origin(kind: OfferKind, name: object) -> str:
    """Return the package and version of the installed plugin that offers a name, or "" for a built-in or an object."""
    if not isinstance(name, str) or name in _built_in(kind):
        return ""
    plugin = _owners(kind, name).get(name)
    return f"{plugin.distribution} {plugin.version}" if plugin else ""


def _class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _built_in(kind: OfferKind) -> Offers:
    return getattr(between_forks(import_module, BUILT_IN[kind]), f"adaptive_index_{kind}")()


def _factory(kind: OfferKind, name: str) -> Callable[..., Any]:
    if name == DEFAULT_NAME:  # a program that chooses nothing imports no one else's code
        return _built_in(kind)[name]
    owners = _owners(kind, name)
    if name not in owners:
        raise ValueError(f"unknown {kind.removesuffix('s')} {name!r}; the known ones are {', '.join(sorted(owners))}")
    return getattr(owners[name], kind)[name]


def _owners(kind: OfferKind, wanted: str | None = None) -> dict[str, Plugin]:
    """Return the plugin that keeps each name. Warn of a clash over the `wanted` name, or over any if none is."""
    owners: dict[str, Plugin] = {}
    for plugin in _plugins():
        for name in getattr(plugin, kind):
            owner = owners.setdefault(name, plugin)
            if owner is not plugin and wanted in (None, name):
                warnings.warn(f"{name!r} of plugin {plugin.name!r} is hidden by plugin {owner.name!r}", stacklevel=1)
    return owners


def _plugins() -> list[Plugin]:
    return [_load(entry_point) for entry_point in _entry_points()]


@cache
def _entry_points() -> list["EntryPoint"]:
    from importlib.metadata import EntryPoint, entry_points

    built_in = [EntryPoint(f"builtin-{kind}", module, specs.GROUP) for kind, module in BUILT_IN.items()]
    return built_in + sorted(entry_points(group=specs.GROUP), key=lambda entry_point: entry_point.name)


@cache
def _load(entry_point: "EntryPoint") -> Plugin:
    # A manager of its own keeps one plugin's failure from the others.
    manager = pluggy.PluginManager(specs.GROUP)
    manager.add_hookspecs(specs)
    try:
        # A child that was forked during the import would wait for ever for the module's lock.
        manager.register(between_forks(entry_point.load), entry_point.name)
        manager.check_pending()
        offers = _checked(manager.hook.adaptive_index_orderings()), _checked(manager.hook.adaptive_index_backends())
    except (Exception, SystemExit) as error:
        reason = f"{type(error).__name__}: {error}"
        warnings.warn(f"plugin {entry_point.name!r} ({entry_point.value}) failed to load: {reason}", stacklevel=2)
        return Plugin(entry_point.name, entry_point, error=reason)
    return Plugin(entry_point.name, entry_point, *offers)


def _checked(results: list[Any]) -> Offers:
    offers: dict[str, Callable[..., Any]] = {}
    for result in results:
        if not isinstance(result, Mapping) or not all(isinstance(k, str) and callable(v) for k, v in result.items()):
            raise TypeError(f"a hook must return a mapping of names to callables, not {result!r}")
        offers.update(result)
    return offers

"""Finds plugins and looks names up in them. The built-ins come first, and the first plugin to offer a name keeps it."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points, version
from typing import Any, Literal

import pluggy
from faiss import METRIC_L2

from adaptive_index.engine.ordering import Ordering, OrderingSource
from adaptive_index.hooks import specs

Offers = Mapping[str, Callable[..., Any]]
OfferKind = Literal["orderings", "backends"]

DISTRIBUTION = "adaptive-index"
BUILT_IN = tuple(
    EntryPoint(f"builtin-{module}", f"adaptive_index.builtin.{module}", specs.GROUP)
    for module in ("orderings", "backends")
)


@dataclass(frozen=True)
class Plugin:
    """An installed plugin and its factories by name. One that failed to load has an `error` and offers nothing."""

    name: str
    entry_point: EntryPoint = field(repr=False)
    orderings: Offers = field(default_factory=dict)
    backends: Offers = field(default_factory=dict)
    error: str | None = None

    @property
    def distribution(self) -> str:
        return self.entry_point.dist.name if self.entry_point.dist else DISTRIBUTION

    @property
    def version(self) -> str:
        return self.entry_point.dist.version if self.entry_point.dist else version(DISTRIBUTION)


def installed_plugins() -> list[Plugin]:
    """Return every plugin, broken ones included."""
    return list(_plugins())


def orderings() -> list[str]:
    """Return the names that `ordering=` accepts."""
    return _names("orderings")


def backends() -> list[str]:
    """Return the names that `make_index` accepts."""
    return _names("backends")


def make_index(name: str, d: int, metric: int = METRIC_L2) -> specs.Backend:
    """Return an empty index of the named backend, with faiss's `train`, `add` and `search`."""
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


def _class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _factory(kind: OfferKind, name: str) -> Callable[..., Any]:
    for plugin in _plugins():
        if name in getattr(plugin, kind):
            return getattr(plugin, kind)[name]
    raise ValueError(f"unknown {kind.removesuffix('s')} {name!r}; the known ones are {', '.join(_names(kind))}")


def _names(kind: OfferKind) -> list[str]:
    owners: dict[str, Plugin] = {}
    for plugin in _plugins():
        for name in getattr(plugin, kind):
            owner = owners.setdefault(name, plugin)
            if owner is not plugin:
                warnings.warn(f"{name!r} of plugin {plugin.name!r} is hidden by plugin {owner.name!r}", stacklevel=3)
    return sorted(owners)


def _plugins() -> Iterator[Plugin]:
    """Load plugins one at a time, so that a program that uses only built-in names imports no other."""
    yield from map(_load, BUILT_IN)
    yield from map(_load, _entry_points())


@cache
def _entry_points() -> list[EntryPoint]:
    return sorted(entry_points(group=specs.GROUP), key=lambda entry_point: entry_point.name)


@cache
def _load(entry_point: EntryPoint) -> Plugin:
    # A manager of its own keeps one plugin's failure from the others.
    manager = pluggy.PluginManager(specs.GROUP)
    manager.add_hookspecs(specs)
    try:
        manager.register(entry_point.load(), entry_point.name)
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

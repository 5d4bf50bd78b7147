import sys
import textwrap
import threading
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import adaptive_index as ai
from adaptive_index.hooks import installed_plugins, ordering_source, registry
from tests.flat.support import (
    ROWS,
    D,
    assert_exact,
    filled,
    forks,
    is_pruned,
    posix_only,
    succeeds_in_a_fork,
    wait_until,
)

GOOD = """
    import adaptive_index as ai

    class Spread:
        def fit(self, sample):
            self.spread = sample.max(axis=0) - sample.min(axis=0)

        def scores(self, queries):
            return self.spread

    @ai.hookimpl
    def adaptive_index_orderings():
        return {"spread": Spread}

    @ai.hookimpl
    def adaptive_index_backends():
        return {"echo": lambda d, metric: (d, metric)}
"""
HOOK = "import adaptive_index as ai\n@ai.hookimpl\ndef "
BROKEN = {
    "import no_such_package": "no_such_package",
    "def (": "SyntaxError",
    "raise SystemExit('bye')": "bye",
    HOOK + "adaptive_index_orderings(): raise KeyError('oops')": "oops",
    HOOK + "adaptive_index_ordering(): return {}": "unknown hook 'adaptive_index_ordering'",
    HOOK + "adaptive_index_orderings(surplus): return {}": "surplus",
    HOOK + "adaptive_index_backends(): return ['name']": "mapping of names to callables",
    HOOK + "adaptive_index_backends(): return {'name': 3}": "mapping of names to callables",
}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a module and its distribution's metadata on the path, as pip would."""
    names = []

    def put(name, source):
        names.append(name)
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        metadata = tmp_path / f"{name}-1.2.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Name: {name}-package\nVersion: 1.2\n")
        (metadata / "entry_points.txt").write_text(f"[adaptive_index]\n{name} = {name}\n")

    def forget():
        registry._entry_points.cache_clear()
        registry._load.cache_clear()

    monkeypatch.syspath_prepend(tmp_path)
    forget()
    yield put
    forget()
    for name in names:
        sys.modules.pop(name, None)


def plugin_named(name):
    (plugin,) = (plugin for plugin in installed_plugins() if plugin.name == name)
    return plugin


def test_the_built_ins_come_through_the_hooks():
    assert {"adaptive", "variance", "natural", "random"} <= set(plugin_named("builtin-orderings").orderings)
    assert {"adaptive", "faiss-flat"} <= set(plugin_named("builtin-backends").backends)
    assert plugin_named("builtin-backends").distribution == "adaptive-index"
    index = ai.make_index("adaptive", D, ai.METRIC_INNER_PRODUCT)
    index.train(ROWS)
    index.add(ROWS)
    assert_exact(index, ROWS, "ip")


def test_an_installed_plugin_is_found_and_used(install):
    install("good", GOOD)
    assert "spread" in ai.orderings()
    assert "echo" in ai.backends()
    assert ai.make_index("echo", 7) == (7, ai.METRIC_L2)
    index = filled(prepared=True, ordering="spread")
    assert is_pruned(index)
    assert_exact(index, ROWS)
    plugin = plugin_named("good")
    assert (plugin.distribution, plugin.version, plugin.error) == ("good-package", "1.2", None)


def test_the_default_names_import_no_other_plugin(install):
    install("good", GOOD)
    ai.make_index("adaptive", D)
    assert "good" not in sys.modules


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"unknown ordering 'nope'.*adaptive.*natural.*random.*variance"):
        ordering_source("nope")
    with pytest.raises(ValueError, match=r"unknown backend 'nope'.*adaptive.*faiss-flat"):
        ai.make_index("nope", D)
    with pytest.raises(TypeError, match="fit and scores methods, not 3"):
        ordering_source(3)


@pytest.mark.parametrize(("source", "cause"), BROKEN.items(), ids=BROKEN.values())
def test_a_broken_plugin_is_named_once_and_stops_nothing_else(install, source, cause):
    install("broken", source)
    install("good", GOOD)
    with pytest.warns(UserWarning, match="plugin 'broken'"):
        assert {"adaptive", "spread"} <= set(ai.orderings())
    with warnings.catch_warnings(action="error"):
        assert "echo" in ai.backends()
    assert cause in plugin_named("broken").error


def test_a_plugin_cannot_take_over_a_name(install):
    install("greedy", GOOD.replace('"spread"', '"adaptive"'))
    with pytest.warns(UserWarning, match="'adaptive' of plugin 'greedy' is hidden by plugin 'builtin-orderings'"):
        assert ai.orderings().count("adaptive") == 1
    assert type(ordering_source("adaptive").create()).__module__ == "adaptive_index.builtin.orderings"


@pytest.mark.parametrize(
    ("use", "name", "keeper"),
    [
        (lambda: ai.AdaptiveFlatIndex(D, ordering="spread"), "spread", "first"),
        (lambda: ai.make_index("echo", D), "echo", "first"),
        (lambda: ai.AdaptiveFlatIndex(D, ordering="variance"), "variance", "builtin-orderings"),
    ],
)
def test_a_clash_is_reported_when_its_name_is_used(install, use, name, keeper):
    install("first", GOOD)
    install("second", GOOD.replace('"spread": Spread', '"spread": Spread, "variance": Spread'))
    with pytest.warns(UserWarning, match="is hidden") as caught:
        use()
    assert [str(each.message) for each in caught] == [f"{name!r} of plugin 'second' is hidden by plugin {keeper!r}"]
    with pytest.warns(UserWarning, match="is hidden") as caught:
        installed_plugins()
    assert len(caught) == 3


class Remembers:
    def fit(self, sample):
        self.width = sample.shape[1]

    def scores(self, queries):
        return np.ones(self.width)


def test_a_class_is_made_anew_for_each_layout_and_an_object_is_used_as_given():
    by_class, given = ordering_source(Remembers), SimpleNamespace(fit=print, scores=abs)
    assert by_class.create() is not by_class.create()
    assert by_class.name.endswith("Remembers")
    assert ordering_source(given).create() is given


def test_a_name_is_traced_to_its_plugins_package_and_version(install):
    install("good", GOOD)
    assert registry.origin("orderings", "spread") == registry.origin("backends", "echo") == "good-package 1.2"
    assert registry.origin("orderings", "variance") == registry.origin("orderings", object()) == ""


@posix_only
@forks
def test_a_child_that_is_forked_during_a_plugins_import_can_use_the_plugin(install):
    waits_for_a_fork = """
    import time
    from adaptive_index.engine.runtime import forks

    is_importing = True
    while not forks._forks:
        time.sleep(0.001)
    """
    install("slow", waits_for_a_fork + GOOD)
    importing = threading.Thread(target=ai.orderings, daemon=True)
    importing.start()
    wait_until(lambda: hasattr(sys.modules.get("slow"), "is_importing"))
    assert succeeds_in_a_fork(lambda: ordering_source("spread"))
    importing.join()

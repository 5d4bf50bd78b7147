"""Writes docs/reference.md from the docstrings of the public names. It needs Dask installed."""

import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from textwrap import fill
from typing import Any

import faiss

PAGE = Path(__file__).with_name("reference.md")
MODULES = [
    f"adaptive_index{part}"
    for part in ("", ".faiss", ".neighbors", ".distributed", ".harness", ".harness.datasets", ".cli")
]
INTRODUCTION = """\
# Reference

This page lists every public name, with the text that `help()` gives for it. Any name that is not listed here is
internal and may change. `python docs/make_reference.py` writes the page from the docstrings.

""" + "".join(f"- [`{module}`](#{module.replace('.', '')})\n" for module in MODULES)
SECTION = re.compile(r"(Args|Attributes|Returns|Raises|Warns):\n(.*)", re.DOTALL)


def is_ours(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).startswith("adaptive_index")


def public_names(module: str) -> dict[str, Any]:
    """Leave out constants, and what faiss and scikit-learn document themselves."""
    found = import_module(module)
    values = {name: value for name in found.__all__ if is_ours(value := vars(found).get(name))}
    # The estimators come before the selectors, and so describe the arguments that both take.
    return dict(sorted(values.items(), key=lambda item: (".selection" in item[1].__module__, item[0].lower())))


def signature(name: str, function: Any) -> str:
    """Without annotations, whose text varies with the releases of Python and numpy."""
    given = inspect.signature(function).parameters.values()
    parameters = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    text = str(inspect.Signature(parameters)).replace("=Ellipsis", "=...")
    return name + text.replace(f"metric={faiss.METRIC_L2}", "metric=METRIC_L2")


def wrapped(text: str, bullet: str = "") -> str:
    text, indent = " ".join(text.split()), " " * len(bullet)
    return fill(text, 120, initial_indent=bullet, subsequent_indent=indent, break_on_hyphens=False)


def joined(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


class Section:
    """One module's part of the page. An argument or a method that several names share is described once."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._arguments: dict[str, str] = {}  # by an argument's text, the first name that has it
        self._members: dict[Any, str] = {}
        self._described = {} if module == MODULES[0] else public_names(MODULES[0])
        for name, value in self._described.items():
            self._members |= dict.fromkeys(self._members_of(value).values(), name)

    def __str__(self) -> str:
        parts = [f"## {self._module}", inspect.getdoc(import_module(self._module)) or ""]
        names = public_names(self._module)
        if repeated := [name for name, value in names.items() if self._described.get(name) is value]:
            parts.append(f"Described [above](#{MODULES[0]}): {joined(repeated)}.")
        parts += [part for name, value in names.items() if name not in repeated for part in self._name(name, value)]
        return "\n\n".join(parts) + "\n"

    def _name(self, name: str, value: Any) -> Iterator[str]:
        yield f"### {name}"
        is_class = inspect.isclass(value)
        if is_class and issubclass(value, Exception):
            yield f"Base classes: {joined([base.__name__ for base in value.__bases__])}."
        elif inspect.isfunction(value) or (is_class and not getattr(value, "_is_protocol", False)):
            yield f"```text\n{wrapped(signature(name, value.__init__ if is_class else value))}\n```"
        yield from self._docstring(value, name)
        yield from self._methods(name, value)

    def _methods(self, name: str, kind: Any) -> Iterator[str]:
        shared: dict[str, list[str]] = {}
        described = []
        for member, value in self._members_of(kind).items():
            if (inspect.getdoc(value) or "").startswith("faiss's own"):
                shared.setdefault("faiss", []).append(member)
            elif (owner := self._members.setdefault(value, name)) != name:
                shared.setdefault(f"[`{owner}`](#{owner.lower()})", []).append(member)
            else:
                heading = f"{name}.{member}"
                described.append(f"**`{heading if isinstance(value, property) else signature(heading, value)}`**")
                described += self._docstring(value, heading)
        for source, members in shared.items():
            yield wrapped(f"As in {source}: {joined(members)}.")
        yield from described

    @staticmethod
    def _members_of(kind: Any) -> dict[str, Any]:
        """Return the public methods and properties that have a docstring of ours."""
        members = {}
        for name in dir(kind) if inspect.isclass(kind) else ():
            owner = next((base for base in kind.__mro__ if name in vars(base)), None)
            if is_ours(owner) and not name.startswith("_"):
                value = getattr(kind, name)
                if (isinstance(value, property) or is_ours(value)) and value.__doc__:
                    members[name] = value
        return members

    def _docstring(self, value: Any, name: str) -> Iterator[str]:
        for paragraph in inspect.cleandoc(value.__doc__).split("\n\n"):
            if not (section := SECTION.fullmatch(paragraph)):
                yield paragraph
            elif section[1] == "Returns":
                yield wrapped(f"*Returns:* {section[2]}")
            else:
                yield f"*{section[1].replace('Args', 'Arguments')}:*"
                yield "\n".join(wrapped(entry, "- ") for entry in self._entries(section[1], section[2], name))

    def _entries(self, title: str, text: str, name: str) -> Iterator[str]:
        shared: dict[str, list[str]] = {}
        for entry in re.split(r"\n(?= {4}\S)", text):
            key, meaning = entry.strip().split(": ", 1)
            is_shareable = title == "Args" and self._module.endswith("neighbors")
            if is_shareable and (owner := self._arguments.setdefault(entry, name)) != name:
                shared.setdefault(owner, []).append(key)
            else:
                yield f"`{key}`: {meaning}"
        for owner, keys in shared.items():
            yield f"{joined(keys)}: As for [`{owner}`](#{owner.partition('.')[0].lower()})."


if __name__ == "__main__":
    PAGE.write_text("\n".join([INTRODUCTION, *(str(Section(module)) for module in MODULES)]), "utf-8")

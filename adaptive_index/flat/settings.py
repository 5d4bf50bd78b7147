"""The options that an index has beyond faiss's. They affect its speed, never its answers."""

import warnings
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from adaptive_index.engine import Ordering, OrderingSource
from adaptive_index.flat.errors import InputError
from adaptive_index.hooks import ordering_source

ROTATIONS = ("auto", "pca", None)


@dataclass
class Settings:
    ordering: str | Ordering | type[Ordering] = "adaptive"
    rotation: str | None = "auto"
    auto_prepare: bool = True
    source: OrderingSource = field(init=False)

    def __post_init__(self) -> None:
        if self.rotation not in ROTATIONS:
            raise InputError(f"rotation must be one of {ROTATIONS}, not {self.rotation!r}")
        self.auto_prepare = bool(self.auto_prepare)
        self.source = ordering_source(self.ordering)

    @classmethod
    def of(cls, ordering: str | Ordering | type[Ordering], rotation: str | None, auto_prepare: bool) -> "Settings":
        """Indexes share the defaults, which take longer to check than a small index takes to search."""
        is_default = type(ordering) is str and (ordering, rotation, auto_prepare) == ("adaptive", "auto", True)
        return _defaults() if is_default else cls(ordering, rotation, auto_prepare)

    def stored(self) -> dict[str, Any]:
        """Return plain data. Of an ordering given as an object only the name of its class is kept."""
        return {"ordering": self.source.name, "rotation": self.rotation, "auto_prepare": self.auto_prepare}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Settings":
        options = {name: stored[name] for name in ("ordering", "rotation", "auto_prepare") if name in stored}
        try:
            ordering_source(options.get("ordering", cls.ordering))
        except ValueError:
            warnings.warn(
                f"the index was saved with ordering {options.pop('ordering')!r}, which no installed plugin offers; "
                f"using {cls.ordering!r}, which gives the same answers",
                stacklevel=2,
            )
        return cls(**options)


@cache
def _defaults() -> Settings:
    return Settings()

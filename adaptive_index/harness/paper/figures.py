"""The paper's two figures, and a third that tries its correlation law on other data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from adaptive_index.harness.paper import published
from adaptive_index.harness.paper.protocol import PADDING_KINDS

try:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
except ImportError as error:
    raise ImportError("the paper's figures need matplotlib: pip install matplotlib") from error

COLOURS = dict(zip(PADDING_KINDS, ("tab:orange", "tab:blue"), strict=True))
RINGS: dict[str, Any] = {"marker": "o", "markersize": 11, "markerfacecolor": "none", "linestyle": "none"}
ROOT_RHO = r"$\sqrt{\rho}$, where $\rho$ is the mean absolute correlation"


def figures(tables: Mapping[str, pd.DataFrame]) -> dict[str, Figure]:
    padding = tables["padding"].astype({"d": int}).pivot(index="d", columns="quantity")
    return {
        "padding": _padding(padding),
        "regression": _regression(padding, tables["regression"].set_index("quantity")["measured"]),
        "law": _law(tables["law_cases"], tables["law_unpadded"]),
    }


def _axes(title: str, x_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(8, 5), dpi=130, layout="constrained")
    axes = figure.add_subplot(title=title, xlabel=x_label, ylabel="speedup by count of squared differences")
    axes.grid(alpha=0.25)
    return figure, axes


def _padding(padding: pd.DataFrame) -> Figure:
    figure, axes = _axes("Breast Cancer, padded with noise or with mixtures of its columns", "columns, d")
    for kind, colour in COLOURS.items():
        axes.plot(padding["measured", f"{kind}_speedup"], "o-", color=colour, label=f"{kind}, measured")
        axes.plot(padding["published", f"{kind}_speedup"], color=colour, label=f"{kind}, published", **RINGS)
    axes.set_ylim(bottom=1)
    axes.legend(loc="center right")
    return figure


def _regression(padding: pd.DataFrame, fit: pd.Series) -> Figure:
    figure, axes = _axes("The correlation law on the data that it was fitted to", ROOT_RHO)
    for kind, colour in COLOURS.items():
        for source, style in (("measured", {"marker": "o", "linestyle": "none"}), ("published", RINGS)):
            points = np.sqrt(padding[source, f"{kind}_rho"]), padding[source, f"{kind}_speedup"]
            axes.plot(*points, color=colour, label=f"{kind}, {source}", **style)
    label = rf"measured fit: {fit.slope:.4f} $\sqrt{{\rho}}$ + {fit.intercept:.4f}, $R^2$ = {fit.r_squared:.4f}"
    span = np.array(axes.get_xlim())
    axes.plot(span, fit.slope * span + fit.intercept, color="black", linewidth=1, label=label)
    axes.legend(loc="upper left")
    return figure


def _law(cases: pd.DataFrame, unpadded: pd.DataFrame) -> Figure:
    figure, axes = _axes("The correlation law on other data", ROOT_RHO)
    for base, group in cases.groupby("base", sort=False):
        axes.scatter(np.sqrt(group["rho"]), group["speedup"], s=14, alpha=0.6, label=f"{base}, padded")
    axes.scatter(np.sqrt(unpadded["rho"]), unpadded["speedup"], color="black", marker="x", label="the seven sets")
    span = pd.Series(axes.get_xlim())
    axes.plot(span, published.law(span**2), color="black", linewidth=1, label="published law")
    figure.legend(loc="outside right upper")
    return figure

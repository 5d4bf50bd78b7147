"""A comparison as a picture: times where all backends are exact, and speed against recall where some are not."""

import textwrap
from itertools import cycle, groupby
from pathlib import Path
from typing import TYPE_CHECKING

from adaptive_index.harness.racing import BASELINE, label
from adaptive_index.harness.report import MANNERS, Row, percent, ratio

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_RECALL_TICKS = (0, 0.9, 0.99, 0.999, 1)


def blank_figure(path: Path) -> "Figure":
    """Make the figure to be saved at `path`, so that a missing library or an unknown format shows before any timing."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError("plotting needs matplotlib: pip install matplotlib") from error
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"{path}: unknown kind of picture; end the name in .png, .svg or .pdf")
    return Figure(layout="constrained")


def draw(table: "pd.DataFrame", figure: "Figure") -> None:
    rows = [row for row in table.to_dict("records") if not row["skipped"]]
    figure.suptitle(textwrap.fill(table.attrs["title"], 110), parse_math=False)
    figure.supxlabel(f"{rows[0]['processor']}; faiss on {rows[0]['blas']}", fontsize=8, parse_math=False)
    panels = figure.subplots(1, len(MANNERS), sharex=True, sharey=True)
    if any(row["approximate"] for row in rows):
        figure.set_size_inches(12, 5)
        for axes, mode in zip(panels, MANNERS, strict=True):
            _speed_against_recall(axes, rows, mode)
        panels[0].set(ylabel="queries per second")
        legend = figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    else:
        figure.set_size_inches(11, 1.8 + 0.5 * len(rows))
        for axes, mode in zip(panels, MANNERS, strict=True):
            _times(axes, rows, mode)
        fastest, slowest = table.filter(like="min_ms").min(axis=None), table.filter(like="max_ms").max(axis=None)
        panels[0].set(xlim=(fastest / 3, slowest * 4), ylim=(len(rows) - 0.5, -0.5))
        names = [_name(row) + f"\nrecall {percent(row['recall'])}" * bool(row["missed"]) for row in rows]
        panels[0].set_yticks(range(len(rows)), names, parse_math=False)


def _name(row: Row) -> str:
    return label(row["backend"], row["ordering"])


def _times(axes: "Axes", rows: list[Row], mode: str) -> None:
    """Dots, because bars have no honest length on a log scale."""
    for y, row in enumerate(rows):
        low, middle, high = (row[f"{mode}_{measure}"] for measure in ("min_ms", "ms", "max_ms"))
        colour = "tab:blue" if row["backend"] == "adaptive" else "dimgray"
        axes.errorbar(middle, y, xerr=[[middle - low], [high - middle]], fmt="o", color=colour, capsize=3)
        note, behind = ratio(row[f"{mode}_speedup"]), {"facecolor": "white", "edgecolor": "none", "pad": 1}
        axes.annotate(note, (high, y), (8, 0), textcoords="offset points", va="center", fontsize=9, bbox=behind)
        if row["backend"] == BASELINE:
            axes.axvline(middle, color="silver", linestyle="--", zorder=0)
    axes.set(xscale="log", title=MANNERS[mode], xlabel=f"ms per query (labels: {BASELINE}'s time / this one's)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(axis="x", which="minor", labelbottom=False)


def _speed_against_recall(axes: "Axes", rows: list[Row], mode: str) -> None:
    """The x coordinate is the share missed, on a log scale that runs out to 0, so that 0.99 and 0.999 stand apart."""
    from matplotlib.ticker import LogLocator

    markers = cycle("Ds^v<>P")
    for name, group in groupby(rows, _name):
        levels = list(group)
        missed, speeds = [1 - row["recall"] for row in levels], [1000 / row[f"{mode}_ms"] for row in levels]
        if levels[0]["approximate"]:
            axes.plot(missed, speeds, "o-", markerfacecolor="white", label=f"{name}, approximate")
        else:
            (point,) = axes.plot(missed, speeds, next(markers), markersize=8, zorder=3, label=name)
            if levels[0]["backend"] == "adaptive":  # a curve is worth its misses only above this line
                axes.axhline(speeds[0], color=point.get_color(), linestyle=":", linewidth=1)
    axes.set_xscale("symlog", linthresh=1e-4, linscale=0.5)
    axes.set_xticks([1 - recall for recall in _RECALL_TICKS], [f"{recall:g}" for recall in _RECALL_TICKS])
    axes.set(xlim=(1, -5e-5), yscale="log", title=MANNERS[mode], xlabel="recall")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:,.10g}")
    axes.tick_params(axis="x", which="minor", bottom=False)
    axes.tick_params(axis="y", which="minor", labelleft=False)
    axes.grid(color="whitesmoke")

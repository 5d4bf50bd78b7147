"""A comparison as text, as a spreadsheet and as a picture."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from adaptive_index.harness.comparison import BASELINE, label

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_MODES = {"single": "one at a time", "batch": "in a batch"}


def aligned(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Lay cells out in columns, the first `left` of them flush left and the rest flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(cell.ljust(widths[i]) if i < left else cell.rjust(widths[i]) for i, cell in enumerate(row)).rstrip()
        for row in rows
    )


def as_text(table: "pd.DataFrame") -> str:
    rows = table.to_dict("records")
    measured = [row for row in rows if not row["skipped"]]
    heads = [
        ["", "build", "one at a time", "times", "in a batch", "times", "agrees with", "coordinates"],
        ["backend", "s", "ms/query", "faiss", "ms/query", "faiss", "oracle", "read"],
    ]
    notes = [f"Times are medians, +- half their range. 'times faiss' is {BASELINE}'s time / this one's."]
    notes.append("Agreement is the share of true neighbours found, judged by a float64 brute force.")
    notes += [_payback(row) for row in measured if row["backend"] == "adaptive"]
    for mode, manner in _MODES.items():
        most = max(row[f"{mode}_queries"] for row in measured)
        fewer = [f"{_name(row)} {row[f'{mode}_queries']:,.0f}" for row in measured if row[f"{mode}_queries"] < most]
        if fewer:
            notes.append(f"Queries timed {manner}: {most:,.0f}; for the slower ones, {', '.join(fewer)}.")
    if any(row["approximate"] for row in measured):
        notes.append("* Approximate: it does not promise the true neighbours.")
    notes += [f"Skipped {_name(row)}: {row['skipped']}." for row in rows if row["skipped"]]
    wrapped = (textwrap.fill(note, 110, subsequent_indent="  ", break_on_hyphens=False) for note in notes)
    return "\n".join([table.attrs["title"], "", aligned(heads + [_cells(row) for row in measured]), "", *wrapped])


def write_csv(table: "pd.DataFrame", path: Path) -> None:
    # A spreadsheet would run a plugin's name or message that starts like a formula.
    table.replace(r"^([=+\-@\t\r])", r"'\1", regex=True).to_csv(path, index=False)


def blank_figure(path: Path) -> "Figure":
    """Make the figure to be saved at `path`, so that a missing library or an unknown format shows before any timing."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError('plotting needs matplotlib: pip install ".[plot]"') from error
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"{path}: unknown kind of picture; end the name in .png, .svg or .pdf")
    return Figure(layout="constrained")


def draw(table: "pd.DataFrame", figure: "Figure") -> None:
    """Draw each backend's time per query and its range. Dots, because bars have no honest length on a log scale."""
    rows = [row for row in table.to_dict("records") if not row["skipped"]]
    figure.set_size_inches(11, 1.6 + 0.5 * len(rows))
    figure.suptitle(textwrap.fill(table.attrs["title"], 110), parse_math=False)
    panels = figure.subplots(1, len(_MODES), sharex=True, sharey=True)
    for axes, (mode, manner) in zip(panels, _MODES.items(), strict=True):
        for y, row in enumerate(rows):
            low, middle, high = (row[f"{mode}_{measure}"] for measure in ("min_ms", "ms", "max_ms"))
            colour = "tab:blue" if row["backend"] == "adaptive" else "dimgray"
            face = "white" if row["approximate"] else colour
            axes.errorbar(middle, y, xerr=[[middle - low], [high - middle]], fmt="o", color=colour, mfc=face, capsize=3)
            note = _ratio(row[f"{mode}_speedup"])
            behind = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            axes.annotate(note, (high, y), (8, 0), textcoords="offset points", va="center", fontsize=9, bbox=behind)
            if row["backend"] == BASELINE:
                axes.axvline(middle, color="silver", linestyle="--", zorder=0)
        axes.set(xscale="log", title=manner, xlabel=f"ms per query (labels: {BASELINE}'s time / this one's)")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.tick_params(axis="x", which="minor", labelbottom=False)
    fastest, slowest = table.filter(like="min_ms").min(axis=None), table.filter(like="max_ms").max(axis=None)
    panels[0].set(xlim=(fastest / 3, slowest * 4), ylim=(len(rows) - 0.5, -0.5))
    names = [
        label(row["backend"], row["ordering"])
        + ", approximate" * row["approximate"]
        + f"\nrecall {_percent(row['recall'])}" * bool(row["missed"])
        for row in rows
    ]
    panels[0].set_yticks(range(len(rows)), names, parse_math=False)


def _name(row: dict[Any, Any]) -> str:
    return label(row["backend"], row["ordering"]) + "*" * row["approximate"]


def _cells(row: dict[Any, Any]) -> list[str]:
    cells = [_name(row), f"{row['build_s']:.2f}"]
    for mode in _MODES:
        spread = (row[f"{mode}_max_ms"] - row[f"{mode}_min_ms"]) / (2 * row[f"{mode}_ms"])
        cells += [f"{row[f'{mode}_ms']:.3f} {f'+-{spread:.0%}':>5}", _ratio(row[f"{mode}_speedup"])]
    return [*cells, _percent(row["recall"]), "-" if math.isnan(row["fraction_read"]) else f"{row['fraction_read']:.1%}"]


def _ratio(speedup: float) -> str:
    return f"{speedup:.1f}x" if speedup >= 1 else f"{speedup:#.2g}x"


def _percent(recall: float) -> str:
    """Never round a miss away."""
    return "100%" if recall == 1 else f"{min(recall, 0.9999):.2%}"


def _payback(row: dict[Any, Any]) -> str:
    counts = {manner: row[f"{mode}_pays_after"] for mode, manner in _MODES.items()}
    verdicts = [f"{how}, {'never' if math.isinf(n) else f'after {n:,.0f} queries'}" for how, n in counts.items()]
    return f"Preparing {_name(row)} pays against {BASELINE}: {'; '.join(verdicts)}."

"""A comparison as text and as a spreadsheet."""

import csv
import math
import textwrap
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from adaptive_index.harness.racing import BASELINE, FIRST_CALL, label

if TYPE_CHECKING:
    import pandas as pd

Row = dict[Any, Any]

MANNERS = {"single": "one at a time", "batch": "in a batch"}
_HIGH_RECALL = 0.99
_NOISE = 1.05  # a smaller ratio of times decides nothing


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
        ["", "build", "memory", "one at a time", "times", "in a batch", "times", "first call", "agrees with", "% read"],
        ["backend", "s", "MB", "ms/query", "faiss", "ms/query", "faiss", "times faiss", "oracle", "alone/batch"],
    ]
    notes = [f"Times are medians, +- half their range. 'times faiss' is {BASELINE}'s time / this one's."]
    notes.append("Agreement is recall: the share of true neighbours found, judged by a float64 brute force.")
    notes.append("'% read' is the share of coordinates that a prepared index reads.")
    notes.append(_first_calls(measured))
    ours = [row for row in measured if row["backend"] == "adaptive"]
    notes += [_payback(row) for row in ours]
    notes += [_against(row, ours[0]) for row in ours[1:]]
    for mode, manner in MANNERS.items():
        most = max(row[f"{mode}_queries"] for row in measured)
        fewer = [f"{_name(row)} {row[f'{mode}_queries']:,.0f}" for row in measured if row[f"{mode}_queries"] < most]
        if fewer:
            counts = ", ".join(fewer) if len(fewer) <= 4 else f"down to {table[f'{mode}_queries'].min():,.0f}"
            notes.append(f"Queries timed {manner}: {most:,.0f}; for the slower ones, {counts}.")
    if any(row["approximate"] for row in measured):
        hint = "" if any(row["effort"] for row in measured) else " --sweep tries other levels of effort."
        notes += [f"* Approximate: it does not promise the true neighbours.{hint}", _worth_of_approximating(measured)]
    notes += [f"Skipped {_name(row)}: {row['skipped']}." for row in rows if row["skipped"]]
    if plugins := dict.fromkeys(row["plugin"] for row in measured if row["plugin"]):
        notes.append(f"Plugins: {', '.join(plugins)}.")
    return _page(table, heads + [_cells(row) for row in measured], notes)


def jobs_as_text(table: "pd.DataFrame") -> str:
    lines = [["", "adaptive", BASELINE, "times", "processor time,", "neighbours"]]
    lines.append(["job", "ms", "ms", "faiss", "share of faiss's", "missed"])
    for row in table.to_dict("records"):
        times = [f"{1000 * row[side]:,.1f}" for side in ("seconds", "faiss_seconds")]
        theirs = row["faiss_processor_seconds"]
        share = f"{row['processor_seconds'] / theirs:.0%}" if theirs else "-"
        lines.append([row["job"], *times, ratio(row["speedup"]), share, str(row["missed"])])
    notes = ["Times are medians. A first call makes, fills and searches a new index once."]
    notes.append("Small indexes take the first rows and columns of the data. Too few queries are repeated.")
    notes.append("A few of this index's answers to each job are judged by a float64 brute force.")
    return _page(table, lines, notes)


def _page(table: "pd.DataFrame", lines: Sequence[Sequence[str]], notes: list[str]) -> str:
    conditions = "Measured on {processor}, {instruction_set}. faiss's BLAS is {blas}.".format(**table.iloc[0].to_dict())
    wrapped = (textwrap.fill(n, 110, subsequent_indent="  ", break_on_hyphens=False) for n in [*notes, conditions])
    return "\n".join([table.attrs["title"], *table.attrs["files_read"], "", aligned(lines), "", *wrapped])


def write_csv(table: "pd.DataFrame", path: Path, quoting: int = csv.QUOTE_MINIMAL) -> None:
    # A spreadsheet would run an id, a name or a message that starts like a formula.
    table.replace(r"^([=+\-@\t\r])", r"'\1", regex=True).to_csv(path, index=False, quoting=quoting)


def _name(row: Row) -> str:
    return label(row["backend"], row["ordering"] or row["effort"]) + "*" * row["approximate"]


def _cells(row: Row) -> list[str]:
    cells = [_name(row), f"{row['build_s']:.2f}", "-" if math.isnan(row["memory_mb"]) else f"{row['memory_mb']:,.0f}"]
    for mode in MANNERS:
        spread = (row[f"{mode}_max_ms"] - row[f"{mode}_min_ms"]) / (2 * row[f"{mode}_ms"])
        cells += [f"{row[f'{mode}_ms']:.3f} {f'+-{spread:.0%}':>5}", ratio(row[f"{mode}_speedup"])]
    first_call = row[f"{FIRST_CALL}_speedup"]
    shares = f"{100 * row['single_fraction_read']:.1f}/{100 * row['fraction_read']:.1f}"
    cells += ["-" if math.isnan(first_call) else ratio(first_call), percent(row["recall"])]
    return [*cells, "-" if math.isnan(row["fraction_read"]) else shares]


def ratio(speedup: float) -> str:
    return f"{speedup:.1f}x" if speedup >= 1 else f"{speedup:#.2g}x"


def percent(recall: float) -> str:
    """Never round a miss away."""
    return "100%" if recall == 1 else f"{min(recall, 0.9999):.2%}"


def _payback(row: Row) -> str:
    counts = {manner: row[f"{mode}_pays_after"] for mode, manner in MANNERS.items()}
    verdicts = [f"{how}, {'never' if math.isinf(n) else f'after {n:,.0f} queries'}" for how, n in counts.items()]
    return f"Preparing {_name(row)} pays against {BASELINE}: {'; '.join(verdicts)}."


def _first_calls(rows: list[Row]) -> str:
    timed = [row for row in rows if not math.isnan(row[f"{FIRST_CALL}_ms"])]
    queries = timed[0][f"{FIRST_CALL}_queries"]
    times = ", ".join(f"{_name(row)} {row[f'{FIRST_CALL}_ms'] * queries:,.0f} ms" for row in timed)
    return f"A first call makes and fills a new index, and searches {queries:,.0f} queries once: {times}."


def _against(row: Row, first: Row) -> str:
    """Say whether an ordering wins or loses against the first. Times that overlap are no difference."""
    verdicts = []
    for (mode, manner), share in zip(MANNERS.items(), ("single_fraction_read", "fraction_read"), strict=True):
        wins, loses = (one[f"{mode}_max_ms"] < other[f"{mode}_min_ms"] for one, other in ((row, first), (first, row)))
        speed = first[f"{mode}_ms"] / row[f"{mode}_ms"]
        outcome = "wins" if wins and speed > _NOISE else "loses" if loses and speed < 1 / _NOISE else "ties"
        reading = f"reading {row[share]:.1%} against {first[share]:.1%}"
        verdicts.append(f"{manner} it {outcome}, at {speed:.2f}x the speed and {reading}")
    return f"Ordering {row['ordering']} against {first['ordering']}: {'; '.join(verdicts)}."


def _worth_of_approximating(rows: list[Row]) -> str:
    """Set the fastest approximate search that finds nearly every neighbour against the fastest exact one."""
    good = [row for row in rows if row["approximate"] and row["recall"] >= _HIGH_RECALL]
    if not good:
        return f"No approximate backend reached a recall of {_HIGH_RECALL:.0%}."
    verdicts = []
    for mode, manner in MANNERS.items():
        time = itemgetter(f"{mode}_ms")
        best, exact = min(good, key=time), min((row for row in rows if not row["approximate"]), key=time)
        verdicts.append(f"{manner}, {_name(best)} has {ratio(time(exact) / time(best))} the speed of {_name(exact)}")
    return f"The fastest with a recall of {_HIGH_RECALL:.0%} or more, against the fastest exact: {'; '.join(verdicts)}."

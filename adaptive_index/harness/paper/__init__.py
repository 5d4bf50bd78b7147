"""The experiments of the paper that this index's ordering comes from."""

from itertools import chain
from pathlib import Path


def reproduce(folder: Path) -> None:
    """Write the paper's tables (CSV) and figures (PNG) into `folder`, and say how many printed numbers agree."""
    # Imported here, so that the paper-scan backend does not load pandas or need matplotlib.
    from adaptive_index.harness.paper.figures import figures
    from adaptive_index.harness.paper.open_questions import further_tables
    from adaptive_index.harness.paper.tables import published_tables

    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tables = {}
    for name, table in chain(published_tables(), further_tables()):
        tables[name], path = table, folder / f"{name}.csv"
        table.to_csv(path, index=False, float_format="%.8g")
        verdict = f": {table['agrees'].sum()} of {len(table)} published numbers agree" if "agrees" in table else ""
        print(f"{path}{verdict}", flush=True)
        for note in set(table.get("note", [])) - {""}:
            print(f"    {note}")
    for name, figure in figures(tables).items():
        path = folder / f"{name}.png"
        figure.savefig(path)
        print(path)

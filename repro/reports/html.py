"""The grid as one self-contained page."""

from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

from markupsafe import Markup

from repro.disk import encode
from repro.reports.comparison import headline, title, transition
from repro.reports.grid import MARKS, Cell, Grid
from repro.reports.templating import render
from repro.reports.text import printable
from repro.store.records import read_info
from repro.workflows.nightly.comparison import Comparison

# A browser takes seconds to lay out a year, so a long history opens on its end.
RECENT_RUNS = 90


def runs_by_machine(folders: Sequence[Path]) -> dict[str, list[Path]]:
    """Machines in the order of their first runs, each with its runs in order."""
    infos = sorted(((read_info(folder), folder) for folder in folders), key=lambda each: each[0].started)
    machines: dict[str, list[Path]] = {}
    for info, folder in infos:
        machines.setdefault(info.identity.machine, []).append(folder)
    return machines


def html_report(machines: dict[str, list[Path]], comparison: Comparison | None = None) -> str:
    grid = Grid()
    for folders in machines.values():
        for folder in folders:
            grid.add(folder, all_output=folder == folders[-1] and len(machines) <= 32)
    cases = dict.fromkeys(case for column in reversed(grid.columns) for case in column.cells)
    rows = [(case, [column.cells.get(case) for column in grid.columns]) for case in sorted(cases)]
    data = {
        "lines": list(grid.lines),
        "texts": list(grid.texts),
        "columns": [column.text for column in grid.columns],
        "cells": [[cell and (cell.text, round(cell.seconds, 2)) for cell in cells] for _, cells in rows],
    }
    starts = [column.started for column in grid.columns]
    script = (files("repro.reports") / "templates/grid.js").read_text("utf-8")
    return render(
        "grid.html",
        comparison=comparison,
        headline=printable(headline(comparison)) if comparison else "",
        title=title,
        transition=transition,
        columns=grid.columns,
        rows=[(printable(case), _is_quiet(cells), _row(cells)) for case, cells in rows],
        marks=MARKS,
        recent=RECENT_RUNS if len(starts) > RECENT_RUNS and starts == sorted(starts) else 0,
        data=Markup(encode(data).decode().replace("<", "\\u003c")),
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )


def _is_quiet(cells: list[Cell | None]) -> bool:
    return {cell.mark for cell in cells if cell} in ({"ok"}, {"skip"}) and cells[-1] is not None


def _row(cells: list[Cell | None]) -> Markup:
    """Styles and marks are ours, so they need no escaping, which would be most of a large page's cost."""
    return Markup(
        "".join(f"<td class={cell.style}><button>{cell.mark}</button>" if cell else "<td>" for cell in cells)
    )

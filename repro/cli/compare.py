"""`repro compare`."""

import gc
import os
from pathlib import Path

import click

from repro.cli.history_options import results_option
from repro.disk import encode
from repro.reports.comparison import comparison_data, comparison_text
from repro.store.baseline import read_baseline
from repro.store.runs import Run, find_run, read_run
from repro.store.snapshot import Snapshot, snapshot_of
from repro.workflows.nightly.comparison import compare


def _load(results: Path, name: str) -> tuple[Snapshot, Run | None]:
    if os.path.isfile(name):
        return read_baseline(Path(name)), None
    run = read_run(find_run(results, name))
    if not run.finished:
        click.echo(f"repro: the run {run.folder.name} did not finish", err=True)
    return snapshot_of(run), run


@click.command("compare")
@click.argument("old")
@click.argument("new", default="last")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@results_option
def command(old: str, new: str, as_json: bool, results: Path) -> int:
    """Compare two runs, also from two machines. Exits with 1 on a regression.

    Each is a run's folder, a unique part of its name, `last`, `previous`, or a baseline file.
    """
    # Nothing here makes cycles, and looking for them would take a third of the time.
    gc.disable()
    before = _load(results, old)[0]
    after, run = _load(results, new)
    comparison = compare(before, after)
    click.echo(encode(comparison_data(comparison, run)) if as_json else comparison_text(comparison, run))
    return int(comparison.regressed)

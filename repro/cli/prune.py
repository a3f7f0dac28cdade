"""`repro prune`."""

import os
from datetime import datetime, timedelta, timezone
from pathlib import Path

import click

from repro.cli.history_options import results_option
from repro.errors import ReproError
from repro.reports.text import printable
from repro.workflows.prune import delete_run, prunable


@click.command("prune")
@click.option(
    "--keep", type=click.IntRange(0), help="Keep this many of the newest runs of each machine and kind."
)
@click.option(
    "--older-than", type=click.IntRange(0, 36500), metavar="DAYS", help="Keep every run newer than this."
)
@click.option("--dry-run", is_flag=True, help="List the runs and delete nothing.")
@results_option
def command(keep: int | None, older_than: int | None, dry_run: bool, results: Path) -> int:
    """Delete old runs, never a baseline or a run in progress."""
    if keep is None and older_than is None:
        raise ReproError("say what to keep: --keep N, --older-than DAYS, or both")
    if not os.path.isdir(results):
        raise ReproError(f"{results} is not a folder")
    before = None if older_than is None else datetime.now(timezone.utc) - timedelta(days=older_than)
    doomed, spared = prunable(results, keep or 0, before)
    for folder in doomed:
        if not dry_run:
            delete_run(folder)
        click.echo(printable(f"{'would delete' if dry_run else 'deleted'} {folder.name}"))
    for line in spared:
        click.echo(printable(f"kept: {line}"))
    if not doomed:
        click.echo("nothing to delete")
    return 0

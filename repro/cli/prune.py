"""`repro prune`."""

from typing import Any

import click

import repro
from repro.cli.options import number, option, results_option
from repro.reports.text import printable


@click.command("prune")
@number("--keep", "Keep this many of the newest runs of each machine and kind.", None, least=0)
@number("--older-than", "Keep every run of the last N days.", 36500, least=0)
@option("--dry-run", "List the runs and delete nothing.")
@results_option
def command(**options: Any) -> int:
    """Delete old runs, never a baseline or a run in progress."""
    pruning = repro.prune(**options)
    lines = [f"{'would delete' if options['dry_run'] else 'deleted'} {run.name}" for run in pruning.deleted]
    lines += [f"kept: {run.name} is a baseline" for run in pruning.baselines]
    lines += [f"kept: {run.name} is still running" for run in pruning.running]
    lines += [f"kept: {problem}" for problem in pruning.unreadable.values()]
    click.echo(printable("\n".join(lines + ["nothing to delete"] * (not pruning.deleted))))
    return 0

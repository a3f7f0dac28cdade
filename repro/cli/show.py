"""`repro show` and `prune`: the stored runs."""

import os
from typing import Any

import click
from msgspec.structs import replace

import repro
from repro.cli.options import json_option, number, option, results_option
from repro.disk import encode
from repro.errors import ReproError
from repro.reports.summary import outcome_counts
from repro.reports.text import describe, printable


@click.command()
@click.argument("names", nargs=-1, metavar="[CASE]...")
@option("--run", "A run's folder or name, or `previous`. Default: the last.", "RUN")
@option("--all", "Passes and skips too.")
@option("--output", "Also print what each case wrote.")
@json_option
@results_option
def show(names: tuple[str, ...], all_: bool, output: bool, as_json: bool, **options: Any) -> int:
    """Print stored results in full: the last run's failures, or the cases whose names contain CASE."""
    if names and os.path.isfile(os.path.join(names[0], "run.json")):
        options["run"], names = names[0], names[1:]
    run = repro.join(repro.load(**options))
    for name in names:
        if not any(name in result.case for result in run.results):
            raise ReproError(f"the run {run.folder} has no case named like {name!r}")
    for result in run.results:
        if not (any(name in result.case for name in names) if names else all_ or result.outcome.failed):
            continue
        if as_json:
            click.echo(encode(replace(result, output=run.output(result) if output else "")))
            continue
        click.echo(f"{printable(result.case)}: {describe(result, full=True)}\n")
        if output:
            click.echo(f"Output:\n{printable(run.output(result))}")
    click.echo(printable(f"{run.folder}: {outcome_counts(run.results) or 'no results'}"), err=as_json)
    return 0


@click.command()
@number("--keep", "Keep this many of the newest runs of each machine and kind.")
@number("--older-than", "Keep every run of the last N days.")
@option("--dry-run", "List the runs and delete nothing.")
@results_option
def prune(**options: Any) -> int:
    """Delete old runs, never a baseline or a run in progress."""
    pruning = repro.prune(**options)
    lines = [f"{'would delete' if options['dry_run'] else 'deleted'} {run.name}" for run in pruning.deleted]
    lines += [f"kept: {run.name} is a baseline" for run in pruning.baselines]
    lines += [f"kept: {run.name} is still running" for run in pruning.running]
    lines += [f"kept: {problem}" for problem in pruning.unreadable.values()]
    click.echo(printable("\n".join(lines + ["nothing to delete"] * (not pruning.deleted))))
    return 0

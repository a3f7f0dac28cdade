"""`repro show`."""

import os
from pathlib import Path

import click
from msgspec.structs import replace

from repro.cli.history_options import results_option
from repro.disk import encode
from repro.errors import ReproError
from repro.reports.summary import tally
from repro.reports.text import describe, printable
from repro.store.runs import find_run, read_run


@click.command("show")
@click.argument("names", nargs=-1, metavar="[CASE]...")
@click.option(
    "--run", "run_name", metavar="RUN", help="A run's folder or name, or `previous`. Default: the last."
)
@click.option("--all", "everything", is_flag=True, help="Passes and skips too.")
@click.option("--output", is_flag=True, help="Also print what each case wrote.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each result.")
@results_option
def command(
    names: tuple[str, ...], run_name: str | None, everything: bool, output: bool, as_json: bool, results: Path
) -> int:
    """Print stored results in full: the last run's failures, or the cases whose names contain CASE."""
    if names and os.path.isfile(os.path.join(names[0], "run.json")):
        run_name, names = names[0], names[1:]
    run = read_run(find_run(results, run_name))
    for name in names:
        if not any(name in result.case for result in run.results):
            raise ReproError(f"the run {run.folder} has no case named like {name!r}")
    for result in run.results:
        if not (any(name in result.case for name in names) if names else everything or result.outcome.failed):
            continue
        if as_json:
            click.echo(encode(replace(result, output=run.output(result) if output else "")))
            continue
        click.echo(f"{printable(result.case)}: {describe(result, full=True)}\n")
        if output:
            click.echo(f"Output:\n{printable(run.output(result))}")
    click.echo(printable(f"{run.folder}: {tally(run.results) or 'no results'}"), err=as_json)
    return 0

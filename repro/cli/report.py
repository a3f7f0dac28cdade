"""`repro report`."""

from pathlib import Path
from typing import Any

import click

import repro
from repro.cli.options import FILE, baseline_option, number, option, results_option
from repro.disk import write_report
from repro.reports.text import printable
from repro.store.journal import results_folder


@click.command()
@click.argument("folders", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
@option("--by", "The grid's columns.", type=click.Choice(["runs", "machines"]), default="runs")
@number("--last", "Only the newest N runs of each machine.")
@option("--markdown", "Print one run against its baseline, for a CI summary.")
@option("--upstream", "Print a bug report for one failure.")
@option("--run", "The run to report. Default: all in the grid, else the last.", "RUN")
@option("--case", "The failure for --upstream: its name, or a unique part of it.", "NAME")
@option("-o --output", "The file to write, or -.", type=FILE)
@baseline_option
@results_option
def report(output: Path | None, **options: Any) -> int:
    """Write an HTML grid of the runs in FOLDERS, by default to report.html in the first.

    A folder is a results folder or one run.
    """
    text = repro.report(**options)
    if not (output or options["markdown"] or options["upstream"]):
        output = (*options["folders"], results_folder(options["results"]))[0] / "report.html"
    if output is None or str(output) == "-":
        click.echo(text.encode(errors="replace"), nl=False)
    else:
        write_report(output, text)
        click.echo(printable(f"Wrote {output}"))
    return 0

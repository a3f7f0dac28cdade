"""`repro nightly`."""

from pathlib import Path
from typing import Any

import click

import repro
from repro.cli.console import RunConsole
from repro.cli.options import baseline_option, number, option, run_options
from repro.cli.workload_command import OneEnvironmentCommand
from repro.reports.comparison import night_lines


@click.command("nightly", cls=OneEnvironmentCommand)
@run_options
@baseline_option
@number("--retries", "More runs of a changed case, for its rate.", 1000, default=2, least=0)
@option("--if-changed", "Run only if the machine or the cases have changed.")
@option("--restart", "Start anew instead of resuming an unfinished run.")
@option("--reports", "Where the reports go. Default: the run's folder.", type=click.Path(file_okay=False))
def command(as_json: bool, **options: Any) -> int:
    """Run the cases, compare them with the accepted baseline, and write the reports.

    Exits with 1 on a regression, and goes on doing so until `repro accept` moves the baseline.
    """
    console = RunConsole(as_json)
    comparison = repro.nightly(observer=console, **options)
    if run := comparison.run:
        page = Path(options["reports"] or run.folder, "report.html")
        console.say("", *night_lines(comparison, run), f"Report: {page}")
    return int(comparison.regressed)

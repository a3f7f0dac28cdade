"""`repro nightly`, `accept` and `compare`."""

from pathlib import Path
from typing import Any

import click

import repro
from repro.cli.console import Console, RunConsole
from repro.cli.options import (
    baseline_option,
    json_option,
    machine_option,
    number,
    option,
    results_option,
    run_options,
)
from repro.cli.workload_command import OneEnvironmentCommand
from repro.disk import encode
from repro.reports.comparison import comparison_data, comparison_text, night_lines
from repro.reports.text import printable
from repro.workflows.nightly import RETRIES


class NightConsole(RunConsole):
    def so_far(self, answer: Any) -> None:
        self.say("", *night_lines(answer, answer.run))


@click.command(cls=OneEnvironmentCommand)
@run_options
@baseline_option
@number("--retries", "More runs of a changed case, for its rate.", default=RETRIES)
@option("--locate/--no-locate", "Run a crash or GPU failure again to find its cause (default).", default=True)
@option("--if-changed", "Run only if the machine or the cases have changed.")
@option("--restart", "Start anew instead of resuming an unfinished run.")
@option("--reports", "Where the reports go. Default: the run's folder.", type=click.Path(file_okay=False))
def nightly(as_json: bool, **options: Any) -> int:
    """Run the cases, compare them with the accepted baseline, and write the reports.

    Exits with 1 on a regression, and goes on doing so until `repro accept` moves the baseline.
    """
    console = NightConsole(as_json)
    comparison = repro.nightly(observer=console, **options)
    if run := comparison.run:
        console.say(f"Report: {Path(options['reports'] or run.folder, 'report.html')}")
    return int(comparison.regressed)


@click.command()
@click.argument("run", required=False)
@machine_option
@baseline_option
@results_option
def accept(**options: Any) -> int:
    """Make a run the baseline; by default this machine's last nightly run.

    Its failures then count as known. The baseline is written where that run read its own.
    """
    accepted = repro.accept(**options)
    click.echo(comparison_text(accepted.comparison, accepted.comparison.run))
    click.echo(printable(f"\nAccepted {accepted.comparison.new.run} as the baseline: {accepted.baseline}"))
    return 0


@click.command()
@click.argument("old")
@click.argument("new", default="last")
@json_option
@results_option
def compare(as_json: bool, **options: Any) -> int:
    """Compare two runs, also from two machines. Exits with 1 on a regression.

    Each is a run's folder, a unique part of its name, `last`, `previous`, or a baseline file.
    """
    found = repro.compare(observer=Console(), **options)
    click.echo(encode(comparison_data(found, found.run)) if as_json else comparison_text(found, found.run))
    return int(found.regressed)

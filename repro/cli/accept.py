"""`repro accept`."""

from typing import Any

import click

import repro
from repro.cli.options import baseline_option, machine_option, results_option
from repro.reports.comparison import comparison_text
from repro.reports.text import printable


@click.command("accept")
@click.argument("run", required=False)
@machine_option
@baseline_option
@results_option
def command(**options: Any) -> int:
    """Make a run the baseline; by default this machine's last nightly run.

    Its failures then count as known. The baseline is written where that run read its own.
    """
    accepted = repro.accept(**options)
    click.echo(comparison_text(accepted.comparison, accepted.comparison.run))
    click.echo(printable(f"\nAccepted {accepted.comparison.new.run} as the baseline: {accepted.baseline}"))
    return 0

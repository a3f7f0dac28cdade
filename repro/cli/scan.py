"""`repro scan`."""

from typing import Any

import click

import repro
from repro.cli.console import Console
from repro.cli.options import axis_options, option
from repro.cli.workload_command import WorkloadCommand
from repro.errors import ReproError
from repro.model import Outcome
from repro.reports import timeline


@click.command(cls=WorkloadCommand)
@option("--from", "The first release, such as torch==2.0.1.", "SPEC", multiple=True)
@option("--to", "The last release. Default: the newest.", "SPEC", multiple=True)
@option("--range", "In place of both, such as 'torch>=2.0,<2.9'.", "SPEC")
@axis_options
def command(as_json: bool, **options: Any) -> int:
    """Run every release in a range and draw the timeline.

    Exit status: 0 when none fails, 1 when one does.
    """
    scan = repro.scan(observer=Console(), **options)
    if options["fetch_only"]:
        click.echo(timeline.fetched(scan.points, as_json))
        return 0
    click.echo(timeline.as_json(scan) if as_json else timeline.as_text(scan))
    outcomes = {result.outcome for point in scan.points for result in point.results}
    if not outcomes - {Outcome.SKIP}:
        raise ReproError("the case ran on none of them")
    return int(any(outcome.failed for outcome in outcomes))

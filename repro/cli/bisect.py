"""`repro bisect` and `scan`."""

from typing import Any

import click

import repro
from repro.cli.console import Console
from repro.cli.options import axis_options, number, option
from repro.cli.workload_command import WorkloadCommand
from repro.errors import ReproError
from repro.model import Outcome
from repro.reports import bisection, timeline
from repro.workflows.bisect.search import Patience


@click.command(cls=WorkloadCommand)
@option("--good", "A release without the failure, such as torch==2.1.2.", "SPEC", multiple=True)
@option("--bad", "A release with it, older or newer.", "SPEC", multiple=True)
@option("--confidence", "How sure to be that no pass was luck.", "P", default=Patience.confidence)
@number("--runs", "Runs to allow the bad end for showing its failure.", default=Patience.first_runs)
@option("--by-outcome", "Count any crash by the bad end's signal as its failure.")
@axis_options
def bisect(as_json: bool, **options: Any) -> int:
    """Find the two adjacent releases between which a failure starts or ends.

    Exit status: 0 with such a pair, 1 without one.
    """
    answer = repro.bisect(observer=Console(), **options)
    if options["fetch_only"]:
        click.echo(timeline.fetched(answer.points, as_json))
        return 0
    click.echo(bisection.as_json(answer) if as_json else bisection.as_text(answer))
    return 0 if answer.found else 1


@click.command(cls=WorkloadCommand)
@option("--from", "The first release, such as torch==2.0.1.", "SPEC", multiple=True)
@option("--to", "The last release. Default: the newest.", "SPEC", multiple=True)
@option("--range", "In place of both, such as 'torch>=2.0,<2.9'.", "SPEC")
@axis_options
def scan(as_json: bool, **options: Any) -> int:
    """Run every release in a range and draw the timeline.

    Exit status: 0 when none fails, 1 when one does.
    """
    answer = repro.scan(observer=Console(), **options)
    if options["fetch_only"]:
        click.echo(timeline.fetched(answer.points, as_json))
        return 0
    click.echo(timeline.as_json(answer) if as_json else timeline.as_text(answer))
    outcomes = {result.outcome for point in answer.points for result in point.results}
    if not outcomes - {Outcome.SKIP}:
        raise ReproError("the case ran on none of them")
    return int(any(outcome.failed for outcome in outcomes))

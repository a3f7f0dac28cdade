"""`repro bisect`."""

import click

from repro.cli.axis_options import Walk, axis_options, fetch_only, show
from repro.cli.script_command import ScriptCommand
from repro.reports import bisection as report
from repro.workflows.bisect.bisection import Patience
from repro.workflows.bisect.conclusion import bisect
from repro.workflows.bisect.prober import probing


@click.command(cls=ScriptCommand)
@click.option(
    "--good", multiple=True, metavar="SPEC", help="A release without the failure, such as torch==2.1.2."
)
@click.option("--bad", multiple=True, metavar="SPEC", help="A release with it, older or newer.")
@click.option(
    "--confidence",
    type=click.FloatRange(0.5, 0.9999),
    default=Patience.confidence,
    show_default=True,
    metavar="P",
    help="How sure to be that no pass was luck.",
)
@click.option(
    "--runs",
    type=click.IntRange(1, 1000),
    default=Patience.first_runs,
    show_default=True,
    metavar="N",
    help="Runs to allow the bad end for showing its failure.",
)
@click.option("--by-outcome", is_flag=True, help="Count any crash by the bad end's signal as its failure.")
@axis_options
def command(
    walk: Walk, good: tuple[str, ...], bad: tuple[str, ...], confidence: float, runs: int, by_outcome: bool
) -> int:
    """Find the two adjacent releases between which a failure starts or ends.

    Exit status: 0 with such a pair, 1 without one.
    """
    with walk.axis(good, bad, ("--good", "--bad")) as axis:
        if walk.target.fetch_only:
            return fetch_only(axis, walk.as_json)
        show(f"{len(axis.points)} candidates, from {axis.points[0].label} to {axis.points[-1].label}")
        with probing("bisect", axis, walk.results, show, restart=walk.restart) as prober:
            conclusion = bisect(prober, Patience(confidence, runs, walk.repeat, by_outcome))
        conclusion.given_arguments = len(walk.script_args)
        click.echo(report.as_json(conclusion) if walk.as_json else report.as_text(conclusion))
    return 0 if conclusion.found else 1

"""`repro scan`."""

import click

from repro.cli.axis_options import Walk, axis_options, fetch_only, show
from repro.cli.script_command import ScriptCommand
from repro.errors import ReproError
from repro.model.outcome import Outcome
from repro.reports import timeline
from repro.workflows.bisect.candidates import range_ends
from repro.workflows.bisect.prober import probing
from repro.workflows.bisect.scan import scan


@click.command(cls=ScriptCommand)
@click.option(
    "--from", "first", multiple=True, metavar="SPEC", help="The first release, such as torch==2.0.1."
)
@click.option("--to", "last", multiple=True, metavar="SPEC", help="The last release. Default: the newest.")
@click.option("--range", "span", metavar="SPEC", help="In place of both, such as 'torch>=2.0,<2.9'.")
@axis_options
def command(walk: Walk, first: tuple[str, ...], last: tuple[str, ...], span: str | None) -> int:
    """Run every release in a range and draw the timeline.

    Exit status: 0 when none fails, 1 when one does.
    """
    if span and (first or last):
        raise ReproError("give either --range, or --from and --to")
    if not (walk.values or walk.values_from) and (span or (first and not last)):
        ends = range_ends(span or first[0], walk.target.workshop.planner.catalog, open_ended=not span)
        first, last = first or (ends[0],), (ends[1],)
    with walk.axis(first, last, ("--from", "--to"), need_ends=False) as axis:
        if walk.target.fetch_only:
            return fetch_only(axis, walk.as_json)
        with probing("scan", axis, walk.results, show, restart=walk.restart) as prober:
            scan(prober, walk.repeat)
        click.echo(timeline.as_json(axis) if walk.as_json else timeline.as_text(axis, prober.journal.folder))
    outcomes = {result.outcome for point in axis.points for result in point.results}
    if not outcomes - {Outcome.SKIP}:
        raise ReproError("the case ran on none of them")
    return int(any(outcome.failed for outcome in outcomes))

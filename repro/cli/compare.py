"""`repro compare`."""

from typing import Any

import click

import repro
from repro.cli.console import Console
from repro.cli.options import json_option, results_option
from repro.disk import encode
from repro.reports.comparison import comparison_data, comparison_text


@click.command("compare")
@click.argument("old")
@click.argument("new", default="last")
@json_option
@results_option
def command(as_json: bool, **options: Any) -> int:
    """Compare two runs, also from two machines. Exits with 1 on a regression.

    Each is a run's folder, a unique part of its name, `last`, `previous`, or a baseline file.
    """
    found = repro.compare(observer=Console(), **options)
    click.echo(encode(comparison_data(found, found.run)) if as_json else comparison_text(found, found.run))
    return int(found.regressed)

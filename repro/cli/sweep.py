"""`repro sweep`."""

from contextlib import closing
from typing import Any

import click

import repro
from repro.cli.console import SearchConsole
from repro.cli.options import FILE, option, runs_option, search_options, workload_options
from repro.cli.workload_command import OneEnvironmentCommand
from repro.reports import sweep as report


@click.command(cls=OneEnvironmentCommand)
@click.argument("workload", metavar="[FILE | FILE::TEST]", required=False)
@workload_options
@option("--settings", "A TOML file of further settings to try. May be repeated.", type=FILE, multiple=True)
@runs_option
@search_options
def sweep(as_json: bool, **options: Any) -> int:
    """Rerun a failing script with one setting changed at a time, and report those that avoid the failure.

    Exit status: 0 with a setting that avoids it, 1 without one.
    """
    words = report.as_json if as_json else report.as_text
    with closing(SearchConsole(words)) as console:
        answer = repro.sweep(observer=console, **options)
    click.echo(words(answer))
    return 0 if answer.workarounds else 1

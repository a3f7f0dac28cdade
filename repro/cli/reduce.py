"""`repro reduce`."""

from contextlib import closing
from typing import Any

import click

import repro
from repro.cli.console import SearchConsole
from repro.cli.options import FILE, Duration, number, option, runs_option, search_options
from repro.cli.workload_command import OneEnvironmentCommand
from repro.errors import NothingToStudy
from repro.reports import reduction
from repro.workflows.reduce.reduction import BUDGET


@click.command(cls=OneEnvironmentCommand)
@click.argument("workload", metavar="SCRIPT")
@option("-o --output", "Where the smaller script goes. Default: NAME_reduced.py, beside it.", type=FILE)
@option("--budget", "When to stop searching.", type=Duration(), default=BUDGET)
@option("--fork/--fresh", "Run candidates from a fork server (default), or each fresh.", default=True)
@number("-j --jobs", "Candidates at a time. Default: 2; on a GPU, 1.")
@option("--unconfined", "Go on without asking where writes cannot be confined.")
@runs_option
@search_options
def reduce(as_json: bool, **options: Any) -> int:
    """Shrink a failing script to a minimal one that fails in the same way.

    Exit status: 0 with a smaller script, 1 without one.
    """
    words = reduction.as_json if as_json else reduction.as_text
    with closing(SearchConsole(words, every=5)) as console:
        answer = repro.reduce(observer=console, **options)
    if answer.smaller is None:
        raise NothingToStudy(reduction.no_smaller(answer))
    click.echo(words(answer))
    return 0

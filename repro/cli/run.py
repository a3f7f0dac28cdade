"""`repro run`."""

from typing import Any

import click

import repro
from repro.cli.console import RunConsole
from repro.cli.options import option, run_options
from repro.cli.workload_command import OneEnvironmentCommand
from repro.model import Outcome
from repro.reports.summary import summary
from repro.reports.text import describe
from repro.workflows.failure import distinct_failures


@click.command(cls=OneEnvironmentCommand)
@run_options
@option("--locate", "Find the code behind heap damage, a GPU fault or a GPU hang. It runs twice.")
def run(as_json: bool, **options: Any) -> int:
    """Run scripts, tests, notebooks, a module or a command line, and say what happened.

    With none, run the bundled cases. `script.py[name]` is one variant.
    """
    console = RunConsole(as_json)
    batch = repro.run_all(observer=console, **options)
    results = batch.results + batch.checks
    for result, *_ in reversed(distinct_failures(results)):
        console.say(f"\n{result.case}: {describe(result)}")
    console.say("", *summary(results, batch.required, batch.machine), f"Stored in {batch.folder}")
    return 1 if batch.failed else 2 if all(each.outcome is Outcome.SKIP for each in batch.results) else 0

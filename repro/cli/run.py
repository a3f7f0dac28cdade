"""`repro run`."""

import click

from repro.cli.running import RunRequest, open_runner, run_cases, run_options, say
from repro.cli.script_command import ScriptCommand
from repro.engine.controller.engine import Fork
from repro.machine.interpreters import require_python
from repro.model.outcome import Outcome
from repro.reports.summary import summary
from repro.reports.text import describe, printable
from repro.store.runs import Journal, create_run, describe_run
from repro.workflows.required import skipped_though_required


@click.command("run", cls=ScriptCommand)
@run_options
def command(request: RunRequest) -> int:
    """Run scripts, folders or a command line, and say what happened.

    With none, run the bundled cases. `script.py[name]` is one variant.
    """
    cases = request.cases()
    # Whatever is wrong with an interpreter shows before there is a run to store.
    for case in cases:
        require_python(request.target.prepare(case)[1])
    if request.target.fetch_only:
        return 0
    fork: Fork = len(cases) > 1 and request.repeat == 1 and "auto"
    with (
        Journal(create_run(request.results, describe_run(request.machine))) as journal,
        open_runner(request, journal, cases, fork) as runner,
    ):
        results = run_cases(request, [case for case in cases for _ in range(request.repeat)], runner)
        checks = runner.check_devices(results)
    failures = [result for result in results + checks if result.outcome.failed]
    for result in {result.signature: result for result in reversed(failures)}.values():
        say(request, f"\n{printable(result.case)}: {describe(result)}")
    say(request, "")
    for line in summary(results + checks, request.require, runner.machine):
        say(request, line)
    say(request, printable(f"Stored in {journal.folder}"))
    if failures or skipped_though_required(results, request.require):
        return 1
    return 2 if all(result.outcome is Outcome.SKIP for result in results) else 0

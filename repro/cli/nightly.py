"""`repro nightly`."""

from collections.abc import Sequence
from pathlib import Path

import click
from msgspec.structs import replace

from repro.cli.history_options import baseline_option
from repro.cli.running import RunRequest, open_runner, run_cases, run_options, say
from repro.cli.script_command import ScriptCommand
from repro.disk import encode, remove_report, write_report
from repro.engine.controller.engine import Engine
from repro.machine.checks import all_checks, environment_to_ask
from repro.model.case import Case
from repro.model.environment import Environment
from repro.model.machine import is_check
from repro.model.result import Result
from repro.reports.comparison import comparison_data, comparison_text
from repro.reports.gpus import gpu_notes
from repro.reports.html import html_report, runs_by_machine
from repro.reports.junit import junit_xml
from repro.reports.markdown import markdown_summary
from repro.reports.summary import Line, tally
from repro.reports.text import printable
from repro.session import Runner
from repro.store.baseline import baseline_for
from repro.store.records import Plan
from repro.store.runs import Journal, Run, create_run, describe_run, read_run
from repro.store.snapshot import Snapshot, snapshot_of
from repro.workflows.nightly.comparison import Comparison, Kind, compare
from repro.workflows.nightly.schedule import (
    last_night,
    plan_digest,
    recent_nights,
    still_to_run,
    vouches_for,
    worth_retrying,
)
from repro.workflows.required import skipped_though_required

NIGHTS_IN_REPORT = 30
REPORTS = ("summary.md", "junit.xml", "comparison.json", "report.html")


@click.command("nightly", cls=ScriptCommand)
@run_options
@baseline_option
@click.option(
    "--retries",
    type=click.IntRange(0, 1000),
    default=2,
    metavar="N",
    help="More runs of a changed case, for its rate. Default: 2.",
)
@click.option("--if-changed", is_flag=True, help="Run only if the machine or the cases have changed.")
@click.option("--restart", is_flag=True, help="Start anew instead of resuming an unfinished run.")
@click.option(
    "--reports",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Where the reports go. Default: the run's folder.",
)
def command(
    request: RunRequest,
    baseline: Path | None,
    retries: int,
    if_changed: bool,
    restart: bool,
    reports: Path | None,
) -> int:
    """Run the cases, compare them with the accepted baseline, and write the reports.

    Exits with 1 on a regression, and goes on doing so until `repro accept` moves the baseline.
    """
    if reports and not request.target.fetch_only:
        # If tonight ends early, a CI job must not publish last night's verdict.
        for name in REPORTS:
            remove_report(reports / name)
    info = describe_run(request.machine)
    accepted = baseline_for(request.results, info, baseline)
    cases = request.cases()
    environments = _environments(request, cases)
    if request.target.fetch_only:
        return 0
    named = str(baseline.absolute()) if baseline else None
    plan = Plan(
        digest=plan_digest(info.fingerprint, environments, cases, request.repeat, request.fork),
        baseline=named,
    )
    info = replace(info, plan=plan)
    last = last_night(request.results, info, plan.digest)
    same = last if last and last.info.plan and last.info.plan.digest == plan.digest else None
    if if_changed and same and same.finished:
        say(request, f"Nothing has changed since {same.folder.name}, so its verdict stands.\n")
        return _conclude(request, same, accepted, reports)
    if (
        if_changed
        and last is None
        and accepted
        and vouches_for(accepted, plan.digest, cases, request.require)
    ):
        say(request, "Nothing has changed since the baseline.")
        return 0
    resumed = same if same and not (same.finished or same.live or restart) else None
    if last and not last.finished and not last.live:
        say(request, _on_unfinished(last, resumed is not None))
    with Journal(resumed.folder if resumed else create_run(request.results, info)) as journal:
        if resumed:
            journal.take_over(resumed.abandoned)
        for environment in environments:
            journal.use(environment)
        done = list(resumed.results) if resumed else []
        with open_runner(request, journal, cases) as runner:
            for check in still_to_run(all_checks(runner.machine), done, 1):
                runner.check(check, environment_to_ask(environments).python)
            _run_the_rest(request, runner, cases, done, accepted, retries)
    say(request, "")
    return _conclude(request, read_run(journal.folder), accepted, reports)


def _environments(request: RunRequest, cases: Sequence[Case]) -> list[Environment]:
    with Engine() as engine:
        found = (engine.environment(python, case) for case, python in map(request.target.prepare, cases))
        return list({environment.python: environment for environment in found}.values())


def _on_unfinished(run: Run, resuming: bool) -> str:
    down = ", ".join(result.case for results in run.abandoned.values() for result in results)
    stopped = f"The run {run.folder.name} " + (
        f"went down in {down}, which is incomplete" if down else "did not finish"
    )
    return printable(f"{stopped}; {'resuming it' if resuming else 'starting anew'}.")


def _run_the_rest(
    request: RunRequest,
    runner: Runner,
    cases: list[Case],
    done: list[Result],
    accepted: Snapshot | None,
    retries: int,
) -> None:
    done += run_cases(request, still_to_run(cases, done, request.repeat), runner)
    if again := still_to_run(worth_retrying(cases, done, accepted), done, request.repeat + retries):
        say(request, "Running the changed cases again, for their rates")
        run_cases(request, again, runner)


def _conclude(request: RunRequest, run: Run, accepted: Snapshot | None, reports: Path | None) -> int:
    skipped = {result.case for result in skipped_though_required(run.results, request.require)}
    comparison = compare(accepted, snapshot_of(run), skipped)
    lines = [comparison_text(comparison, run), "", *gpu_notes(run.info.fingerprint, run.results)]
    say(
        request,
        printable("\n".join([*lines, tally([each for each in run.results if not is_check(each.case)])])),
    )
    if any(difference.kind is Kind.REQUIRED for difference in comparison.differences):
        say(request, Line("A required case skipped. No baseline excuses that.", "red"))
    elif comparison.regressed:
        say(
            request,
            Line("Regression. Once you have seen it, `repro accept` makes this run the baseline.", "red"),
        )
    elif accepted is None:
        say(request, Line("There is no baseline: `repro accept` makes this run the first.", "yellow"))
    else:
        say(request, Line(printable(f"No regression against {accepted.run}."), "green"))
    _write_reports(comparison, run, reports or run.folder)
    say(request, printable(f"Report: {(reports or run.folder) / 'report.html'}"))
    return int(comparison.regressed)


def _write_reports(comparison: Comparison, run: Run, folder: Path) -> None:
    nights = recent_nights(run.folder.parent, run.info.identity, NIGHTS_IN_REPORT)
    summary, junit, data, page = (folder / name for name in REPORTS)
    write_report(summary, markdown_summary(comparison, run))
    write_report(junit, junit_xml(comparison, run))
    write_report(data, encode(comparison_data(comparison, run)).decode() + "\n")
    write_report(page, html_report(runs_by_machine(nights), comparison))

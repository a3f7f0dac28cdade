"""One night: resume or start a run, finish it, and compare it with the baseline."""

from pathlib import Path

from msgspec.structs import replace
from typing_extensions import Unpack

from repro.disk import Place, Places
from repro.errors import check_range
from repro.machine.checks import all_checks, environment_to_ask
from repro.model import Command
from repro.store.baseline import baseline_for
from repro.store.journal import Journal, describe_run
from repro.store.records import NightlyPlan
from repro.store.runs import Run, read_run
from repro.store.snapshot import snapshot_of
from repro.workflows.discovery import skipped_though_required
from repro.workflows.nightly import RETRIES
from repro.workflows.nightly.comparison import Comparison, compare
from repro.workflows.nightly.schedule import (
    last_night,
    perhaps_wandering,
    plan_digest,
    still_to_run,
    vouches_for,
    worth_retrying,
)
from repro.workflows.options import RunOptions, start_runs


class NightOptions(RunOptions, total=False):
    baseline: Place | None
    retries: int
    if_changed: bool
    restart: bool


def run_night(workloads: Places | None = None, **options: Unpack[NightOptions]) -> Comparison:
    """It has no `run` when `if_changed` found no earlier night, and everything as in the baseline."""
    baseline, retries = options.pop("baseline", None), options.pop("retries", RETRIES)
    if_changed, restart = options.pop("if_changed", False), options.pop("restart", False)
    check_range(0, 1000, retries=retries)
    session, cases, required = start_runs(workloads, options)
    repeat, fork, say = options.get("repeat", 1), bool(options.get("fork")), session.observer.step
    session.locate = "failures" if options.get("locate", True) else "never"
    info, named = describe_run(options.get("machine")), Path(baseline) if baseline else None
    accepted = baseline_for(session.results, info, named)

    def compared(run: Run) -> Comparison:
        skipped = {result.case for result in skipped_though_required(run.results, required)}
        return compare(accepted, snapshot_of(run), skipped, run=run)

    with session:
        environments = list({each.python: each for each in map(session.environment, cases)}.values())
        # The name of a built environment changes with a wheel that is rebuilt under its old version.
        built = [Path(each.python).parents[1].name for each in environments if session.choice.builds]
        digest = plan_digest(info.fingerprint, environments, cases, repeat, fork, built, session.locate)
        info = replace(
            info, plan=NightlyPlan(digest=digest, baseline=str(named.absolute()) if named else None)
        )
        last = last_night(session.results, info, digest)
        same = last if last and last.info.plan and last.info.plan.digest == digest else None
        if if_changed and same and same.finished and all(map(session.is_unchanged, same.environments)):
            say(f"Nothing has changed since {same.folder.name}, so its verdict stands.")
            return compared(same)
        if if_changed and last is None and accepted and vouches_for(accepted, digest, cases, required):
            say("Nothing has changed since the baseline.")
            return compare(accepted, accepted)
        resumed = same if same and not (same.finished or same.live or restart) else None
        if last and not last.finished and not last.live:
            say(f"{_how_it_stopped(last)}; {'resuming it' if resumed else 'starting anew'}.")
        journal = session.store_in(Journal(resumed.folder) if resumed else None, info)
        if resumed:
            journal.take_over(resumed.abandoned)
        for case in (case for case in cases if not isinstance(case.workload, Command)):
            journal.use(session.environment(case))
        done = list(resumed.results) if resumed else []
        for query in still_to_run(all_checks(journal.info.fingerprint), done, 1):
            session.check(query, environment_to_ask(environments).python)
        done += session.run_each(still_to_run(cases, done, repeat), fork)
        if again := still_to_run(worth_retrying(cases, done, accepted), done, repeat + retries):
            say("Running the changed cases again, for their rates")
            done += session.run_each(again, fork)
        while retries and (again := perhaps_wandering(cases, done, accepted)):
            say("Running again, to see whether the crash is a new one or wanders")
            done += session.run_each(again, fork)
    return compared(read_run(journal.folder))


def _how_it_stopped(run: Run) -> str:
    down = ", ".join(result.case for results in run.abandoned.values() for result in results)
    return f"The run {run.folder.name} " + (
        f"went down in {down}, which is incomplete" if down else "did not finish"
    )

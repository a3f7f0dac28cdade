"""Runs cases and stores their results."""

from pathlib import Path

from msgspec import Struct
from typing_extensions import Unpack

from repro.disk import Places
from repro.engine.controller.request import Fork
from repro.model import Fingerprint, Result
from repro.store.journal import describe_run
from repro.workflows.discovery import skipped_though_required
from repro.workflows.options import RunOptions, start_runs


class Batch(Struct):
    folder: Path
    machine: Fingerprint
    results: list[Result]
    checks: list[Result]
    """The device queries that did not pass."""
    required: list[str]

    @property
    def failed(self) -> bool:
        failures = any(result.outcome.failed for result in self.results + self.checks)
        return failures or bool(skipped_though_required(self.results, self.required))


def run_batch(workloads: Places | None = None, **options: Unpack[RunOptions]) -> Batch:
    session, cases, required = start_runs(workloads, options)
    repeat, fork = options.get("repeat", 1), options.get("fork")
    session.locate = "always" if options.get("locate") else "never"
    with session:
        # Whatever is wrong with an environment shows before there is a run to store.
        for case in cases:
            session.prepare(case)
        journal = session.store_in(info=describe_run(options.get("machine")))
        runs = [case for case in cases for _ in range(repeat)]
        usual: Fork = "auto" if len(runs) == len(cases) > 1 else False
        results = session.run_each(runs, usual if fork is None else fork)
        checks = session.check_devices(results)
    return Batch(journal.folder, journal.info.fingerprint, results, checks, required)


def fetch(workloads: Places | None = None, **options: Unpack[RunOptions]) -> None:
    """Builds the cases' environments for a later run with `offline`, and runs nothing."""
    session, cases, _ = start_runs(workloads, options)
    with session:
        session.fetch(cases)

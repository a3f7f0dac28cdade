"""Runs cases and stores their results."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from typing_extensions import Unpack

from repro.disk import Place, Places
from repro.environments.choice import listed
from repro.errors import ReproError
from repro.machine.visibility import on_each_gpu
from repro.model.machine import Fingerprint
from repro.model.result import Result, most_telling
from repro.store.journal import describe_run
from repro.store.runs import read_output
from repro.workflows.options import Options, start
from repro.workflows.required import check_required, skipped_though_required, split_words


class RunOptions(Options, total=False):
    repeat: int
    fork: bool | None
    full_size: bool
    require: Sequence[str]
    machine: str | None


class Batch(Struct, kw_only=True):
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


def run(workload: Place | None = None, **options: Unpack[RunOptions]) -> Result:
    """Runs a script, or a `command`. Of several variants or repeats, the worst result is returned."""
    if workload is None and options.get("command") is None:
        raise ReproError("give a script or a command; run_all() runs the bundled cases")
    batch = run_all(workload, **options)
    result = most_telling(batch.results)
    return replace(result, output=read_output(batch.folder, result))


def run_all(
    workloads: Places | None = None,
    *,
    repeat: int = 1,
    fork: bool | None = None,
    full_size: bool = False,
    require: Sequence[str] = (),
    machine: str | None = None,
    **options: Unpack[Options],
) -> Batch:
    """Runs scripts, variants and folders; by default the bundled cases."""
    session, cases = start(workloads, full_size=full_size, **options)
    cases, required = on_each_gpu(cases), split_words(listed(require))
    check_required(cases, required)
    with session:
        # Whatever is wrong with an environment shows before there is a run to store.
        for case in cases:
            session.prepare(case)
        journal = session.store_in(info=describe_run(machine))
        runs = [case for case in cases for _ in range(max(repeat, 1))]
        ran = session.run_each(runs, len(runs) == len(cases) > 1 and "auto" if fork is None else fork)
        checks = session.check_devices(ran)
    return Batch(
        folder=journal.folder, machine=journal.info.fingerprint, results=ran, checks=checks, required=required
    )


def fetch(workloads: Places | None = None, **options: Unpack[Options]) -> None:
    """Builds the cases' environments for a later run with `offline`, and runs nothing."""
    session, cases = start(workloads, **options)
    with session:
        session.fetch(cases)

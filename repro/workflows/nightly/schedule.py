"""What a nightly run has to do, given the nights before it."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from repro.digest import digest
from repro.disk import reading
from repro.machine.placement import CHOOSING
from repro.model import SIGNATURE_RULES, Case, Environment, Fingerprint, Identity, Outcome, Result, by_case
from repro.secrets import scrubbed
from repro.store.facts import facts_of
from repro.store.harm import lasting_harm
from repro.store.records import FORMAT_VERSION, RunInfo
from repro.store.runs import Run, read_run, readable_runs
from repro.store.snapshot import Snapshot, tally
from repro.workflows.discovery import is_required
from repro.workflows.failure import STEADY_FAILURES
from repro.workflows.nightly.comparison import Kind, classify, is_open_to_doubt

_UNSETTLED = (Kind.NEW_FAILURE, Kind.DIFFERENT_FAILURE, Kind.FIXED, Kind.FLAKY)


def plan_digest(
    machine: Fingerprint, environments: Sequence[Environment], cases: Sequence[Case], *options: object
) -> str:
    """Equal for two nights on which neither the machine nor the cases differ."""
    # A rebuilt driver may keep its version.
    sizes = sorted(file.size for file in machine.driver_files)
    # Where a script is installed, which of a node's GPUs it is given, and a renewed token are no change.
    specs = [scrubbed(case).with_env(dict.fromkeys(CHOOSING)) for case in cases]
    specs = [replace(case, description=replace(case.description, device_name="", gpu="")) for case in specs]
    specs = [replace(case, workload=case.workload.at("")) for case in specs]
    facts, sources = facts_of(machine, environments, {}), [*map(_content, _sources(cases))]
    return digest(FORMAT_VERSION, SIGNATURE_RULES, facts, sizes, specs, options, sources)


def _content(file: Path) -> str:
    with reading(file):
        return digest(file.read_bytes())


def _sources(cases: Sequence[Case]) -> Iterator[Path]:
    """The scripts, and the modules and packages beside them, which they may import."""
    named = [word for case in cases for word in case.workload.named_files() if word.endswith((".py", ".sh"))]
    scripts = [*filter(None, (case.workload.script for case in cases)), *map(Path, named)]
    files = [script for script in dict.fromkeys(scripts) if os.path.isfile(script)]
    yield from files
    yield from (file for case in cases for file in case.workload.loaded_with())
    folders = [folder for case in cases if case.workload.tools() for folder in case.workload.import_folders()]
    for folder in dict.fromkeys([*(file.resolve().parent for file in files), *folders]):
        packages = (module for init in folder.glob("*/__init__.py") for module in init.parent.rglob("*.py"))
        beside = sorted([*folder.glob("*.py"), *packages])
        yield from (file for file in beside if os.path.isfile(file) and os.access(file, os.R_OK))


def last_night(results: Path, tonight: RunInfo, plan: str) -> Run | None:
    """Of this suite. A host name that has never been seen is taken for the last container's successor."""
    identity, nearest = tonight.identity, None
    for folder, info in readable_runs(results):
        ours = info.plan and (info.suite == tonight.suite or info.plan.digest == plan)
        if ours and info.identity.name == identity.name:
            if identity.name or info.identity.host == identity.host:
                return read_run(folder)
            nearest = nearest or folder
    return read_run(nearest) if nearest else None


def vouches_for(baseline: Snapshot, plan: str, cases: Sequence[Case], required: Sequence[str]) -> bool:
    """Whether tonight would only repeat the baseline's run, and that run would be green."""
    return baseline.digest == plan and all(
        case.name in baseline.cases and (baseline.cases[case.name].runs or not is_required(case, required))
        for case in cases
    )


def recent_nights(results: Path, identity: Identity, count: int) -> list[Path]:
    nights = (
        folder for folder, info in readable_runs(results) if info.plan and info.identity.name == identity.name
    )
    return [folder for folder, _ in zip(nights, range(count), strict=False)]


def _must_not_rerun(results: list[Result]) -> bool:
    return any(result.outcome is Outcome.INCOMPLETE for result in results)


def still_to_run(cases: Sequence[Case], done: Sequence[Result], times: int) -> list[Case]:
    """A case in which the machine went down is not given a second chance to take it down."""
    ran = by_case(done)
    return [
        case
        for case in cases
        if not _must_not_rerun(ran.get(case.name, []))
        for _ in range(times - len(ran.get(case.name, [])))
    ]


def worth_retrying(cases: Sequence[Case], done: Sequence[Result], baseline: Snapshot | None) -> list[Case]:
    """Those for which only more runs can tell a change from chance."""
    ran, other_rules = by_case(done), baseline is not None and baseline.signature_rules != SIGNATURE_RULES

    def unsettled(results: list[Result]) -> bool:
        old = baseline.cases.get(results[0].case) if baseline else None
        kind = (classify(old, tally(results), other_rules) or (None,))[0]
        in_doubt = kind in _UNSETTLED or (kind is Kind.STILL_FAILING and old is not None and old.flaky)
        return in_doubt and not any(result.suspect or lasting_harm(result) for result in results)

    return [case for case in cases if unsettled(ran[case.name])]


def perhaps_wandering(cases: Sequence[Case], done: Sequence[Result], baseline: Snapshot | None) -> list[Case]:
    """Those whose accepted fault may only have struck somewhere else."""
    ran, accepted = by_case(done), baseline.cases if baseline else {}

    def in_doubt(results: list[Result]) -> bool:
        old, new = accepted.get(results[0].case), tally(results)
        if old is None or _must_not_rerun(results) or any(r.suspect or lasting_harm(r) for r in results):
            return False
        return len(results) < 3 * STEADY_FAILURES and is_open_to_doubt(old, new)

    same_rules = baseline is not None and baseline.signature_rules == SIGNATURE_RULES
    return [case for case in cases if same_rules and in_doubt(ran[case.name])]

"""Turns an observation and its verdict into a result: whom to blame, where and when."""

from typing import Any

from msgspec.structs import replace

from repro.engine.verdict.endings import SHORTEST_HANG, Verdict
from repro.engine.verdict.guilt import add_guilt
from repro.engine.verdict.last_words import lines_of
from repro.engine.verdict.line import add_line
from repro.engine.verdict.observation import Death, Observation
from repro.engine.verdict.order import in_order
from repro.engine.verdict.rank_words import sentence
from repro.engine.verdict.ranks import groups_of, odd_ranks
from repro.engine.verdict.reason import reason
from repro.engine.verdict.signature import signature
from repro.engine.verdict.symptoms import symptoms
from repro.engine.verdict.warnings import warnings_of
from repro.model import (
    Case,
    Cause,
    Description,
    Evidence,
    JobPart,
    Outcome,
    RankGroup,
    Result,
)

LAST_LINES = 12


def build_result(case: Case, seen: Observation, verdict: Verdict, versions: dict[str, str]) -> Result:
    outcome = verdict.outcome
    result = Result(
        case=case.name,
        outcome=outcome,
        reason=reason(verdict.cause),
        cause=verdict.cause,
        phase="exit" if outcome is Outcome.PASS else "run",
        seconds=round(seen.seconds, 3),
        mode="fork" if seen.forked else "fresh",
        proven=outcome is Outcome.HANG and seen.stop == "deadlock",
        warnings=warnings_of(seen, verdict),
        **_devices(case.description if outcome is not Outcome.SKIP else Description(), seen.gpus),
        unkillable=seen.unkillable,
        versions=versions,
        peak_memory=seen.peak_memory,
        part=_part(seen),
        spec=case,
        output=seen.output,
        evidence=Evidence(
            libraries=list(dict.fromkeys(library for group in seen.libraries for library in group)),
            kernel_log=seen.kernel_log,
            damaged_padding=seen.damaged_padding,
            address_space=seen.address_space,
        ),
    )
    if outcome.failed or outcome is Outcome.RUNNING:
        _add_evidence(result, seen, verdict.culprit)
    return result


def _devices(about: Description, used: set[str]) -> dict[str, Any]:
    """What a case was seen to use counts for more than what it was given."""
    gpus = tuple(sorted(used or ({about.gpu} - {""} if about.device_name else ())))
    elsewhere = about.device_name and about.gpu and about.gpu not in gpus
    return {"gpus": gpus, "device": f"the GPU at {', '.join(gpus)}" if elsewhere else about.device_name}


def unrun(case: Case, outcome: Outcome, cause: Cause) -> Result:
    """For a case that was not run, or whose run does not count."""
    return Result(case=case.name, outcome=outcome, reason=reason(cause), cause=cause, spec=case)


def settle(forked: Result, fresh: Result) -> Result:
    """The fresh run decides, except that a crash or a GPU's fault is never dropped."""
    if forked.outcome is fresh.outcome or forked.signature == fresh.signature:
        return fresh
    other, kept = sorted(
        (forked, fresh), key=lambda run: (run.outcome.crashed, run.outcome is Outcome.GPU_FAULT)
    )
    warning = f"the runs disagree: {forked.outcome} when forked, {fresh.outcome} in a fresh interpreter"
    return replace(kept, other_run=other, warnings=[*kept.warnings, warning])


def _add_evidence(result: Result, seen: Observation, death: Death | None) -> None:
    evidence, culprit = result.evidence, death.pid if death else None
    evidence.processes = in_order(seen.processes, seen.script, culprit)
    if seen.death is None and culprit is None:
        still = seen.seconds - seen.last_progress >= SHORTEST_HANG and result.outcome is not Outcome.TIMEOUT
        groups = groups_of(evidence.processes, seen.ranks, seen.script)
        add_ranks(result, groups, stuck=still or result.outcome is Outcome.HANG)
    evidence.raised = seen.ending.raised if seen.ending else None
    stopped = seen.death is None
    words = (death and death.last_words) or (seen.output[-20_000:] if stopped else seen.stderr_tail)
    evidence.last_words = "\n".join(lines_of(words)[-LAST_LINES:])[-3000:]
    if stopped:
        evidence.silent_seconds = round(max(seen.seconds - seen.last_progress, 0), 1)
    add_line(result, seen, death)
    add_guilt(result, seen)
    result.signature = signature(result, seen.script)
    result.symptoms = symptoms(result, seen)
    add_reason(result)


def add_ranks(result: Result, groups: list[RankGroup], *, stuck: bool) -> None:
    """Puts one process of each group first. Ranks that are moving differ by chance, so none is odd."""
    result.ranks, result.odd_ranks = groups, odd_ranks(groups) if stuck else []
    first = {key: at for at, key in enumerate((group.host, pid) for group in groups for pid in group.pids)}
    result.evidence.processes.sort(key=lambda process: first.get((process.host, process.pid), len(first)))


def add_reason(result: Result) -> None:
    if result.cause and result.ranks and (result.odd_ranks or result.outcome is Outcome.HANG):
        result.reason = f"{sentence(result.ranks, result.odd_ranks)} ({reason(result.cause)})"


def _part(seen: Observation) -> JobPart | None:
    """Of the innermost launcher's job."""
    for last in seen.ranks[-1:]:
        ranks = tuple(sorted(rank.number for rank in seen.ranks if rank.job == last.job))
        if len(ranks) < last.of:
            cooperated = seen.cooperated or last.launcher == "torchrun"
            return JobPart(last.job, last.of, ranks, round(seen.started, 3), round(seen.ended, 3), cooperated)
    return None

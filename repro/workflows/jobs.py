"""One answer for a job whose nodes have each stored a run."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta

from msgspec.structs import replace

from repro.engine.verdict.line import own_frame, stand_at
from repro.engine.verdict.rank_words import named
from repro.engine.verdict.ranks import merged, signature_of
from repro.engine.verdict.result import add_ranks, add_reason
from repro.errors import ReproError
from repro.model import JobPart, Outcome, RankGroup, Result
from repro.store.runs import Run, read_run, readable_runs

CLOCK_SLACK = 60.0
"""By which the nodes' clocks may differ."""
STOP_SECONDS = 5.0
"""An error this long before another node's hang was called is its cause, and not its consequence."""
LONGEST_QUEUE = timedelta(days=1)
"""Between the starts of two nodes' runs."""
# A failure on one node makes the others fail too, in one of the later ways.
_LIKELY_CAUSES = (
    Outcome.GPU_FAULT,
    Outcome.KILLED,
    Outcome.EARLY_EXIT,
    Outcome.HANG,
    Outcome.TIMEOUT,
    Outcome.ERROR,
)


def join(run: Run) -> Run:
    """Each result of a part of a job gives way to the whole job's, from the runs beside this one."""
    if not any(result.part for result in run.results):
        return run
    others = list(_neighbours(run))
    return replace(
        run, results=[_whole(_parts(each, run, others)) if each.part else each for each in run.results]
    )


def _neighbours(run: Run) -> Iterator[Run]:
    for folder, info in readable_runs(run.folder.absolute().parent):
        if abs(info.started - run.info.started) < LONGEST_QUEUE and not folder.samefile(run.folder):
            with suppress(ReproError):
                yield read_run(folder)


def _parts(result: Result, run: Run, others: Sequence[Run]) -> list[tuple[JobPart, Result, Run]]:
    """A job's name may be used again, so for each rank the run that ended nearest to this one is taken."""
    own = result.part
    assert own
    found = [(own, result, run)]
    candidates = [
        (part, each, other)
        for other in others
        for each in other.results
        if (part := each.part) and part.job == own.job
        if _overlap(own, part) > (0 if other.info.identity.host == run.info.identity.host else -CLOCK_SLACK)
        if each.case == result.case or sum(bool(r.part) for r in (*other.results, *run.results)) == 2
    ]
    for candidate in sorted(candidates, key=lambda each: abs(each[0].ended - own.ended)):
        if not any(set(candidate[0].ranks) & set(part.ranks) for part, *_ in found):
            found.append(candidate)
    return found


def _overlap(first: JobPart, second: JobPart) -> float:
    return min(first.ended, second.ended) - max(first.started, second.started)


def _gravity(part: JobPart, result: Result) -> tuple[int, float]:
    outcome = result.outcome
    if outcome in _LIKELY_CAUSES:
        return _LIKELY_CAUSES.index(outcome), part.ended
    return (-1 if outcome.crashed else 10 if outcome.failed else 11), part.ended


def _whole(parts: list[tuple[JobPart, Result, Run]]) -> Result:
    here, size = parts[0][1], parts[0][0].size
    parts.sort(key=lambda each: _gravity(*each[:2]))
    first_error = next((each for each in parts if each[1].outcome is Outcome.ERROR), None)
    part, lead, _ = parts[0]
    if first_error and lead.outcome is Outcome.HANG and first_error[0].ended < part.ended - STOP_SECONDS:
        parts.sort(key=lambda each: each is not first_error)
        part, lead, _ = first_error
    groups, processes, warnings, endings = [], [], [], dict[str | None, str]()
    for each, result, run in parts:
        host = run.info.identity.machine
        groups += [replace(group, host=host) for group in result.ranks]
        groups += [RankGroup(ranks=list(each.ranks), kind="gone")] * (not result.ranks)
        processes += [replace(process, host=host) for process in result.evidence.processes]
        warnings += result.warnings
        if result.outcome is not lead.outcome or (result.signature != lead.signature and not result.ranks):
            endings.setdefault(
                result.signature, f"on {host}, with {named(each.ranks)}: {result.outcome}: {result.reason}"
            )
    warnings += endings.values()
    missing = sorted(set(range(size)).difference(*(each.ranks for each, *_ in parts)))
    missing *= any(each.cooperated for each, *_ in parts)
    warnings += [f"no run in this folder has a result for {named(missing)}"] if missing else []
    whole = replace(
        lead,
        part=None,
        warnings=list(dict.fromkeys(warnings)),
        evidence=replace(lead.evidence, processes=processes),
        output_file=here.output_file,
    )
    if missing and not lead.outcome.failed:
        return replace(
            whole, outcome=Outcome.INCOMPLETE, reason=f"{named(missing)} left no result", cause=None
        )
    if lead.ranks:
        _answer_again(whole, merged(groups), stuck=lead.outcome is Outcome.HANG or bool(lead.odd_ranks))
    elif lead.outcome.failed:
        whole.reason = f"on {parts[0][2].info.identity.machine}, with {named(part.ranks)}: {lead.reason}"
    return whole


def _answer_again(whole: Result, groups: list[RankGroup], *, stuck: bool) -> None:
    add_ranks(whole, groups, stuck=stuck)
    add_reason(whole)
    frames = (
        frame
        for process in whole.evidence.processes[:2]
        for thread in process.threads[:1]
        for frame in thread.frames
    )
    stand_at(whole, own_frame(frames), "")
    if whole.outcome is Outcome.HANG:
        whole.signature = signature_of(groups) or whole.signature

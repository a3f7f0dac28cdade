"""A result and its evidence as plain text."""

import os
import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from repro.engine.verdict.locating import is_worth_locating
from repro.engine.verdict.rank_words import MOST_GROUPS, named, recorded_words, sentence
from repro.engine.verdict.ranks import state_of
from repro.engine.verdict.reason import line_in_words
from repro.engine.verdict.signature import telling_frames
from repro.evidence.symbols import is_gpu_driver
from repro.model import KnownIssue, Outcome, Process, Result, is_check
from repro.reports.backtraces import BRIEF_PROCESSES, frame_lines, processes_lines
from repro.workflows.shell import harness_command

_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, *, keep: str = "") -> str:
    """Shows control codes instead of obeying them. Colour codes are dropped."""
    text = _COLOUR.sub("", text).replace("\r\n", "\n")
    return _CONTROL.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def describe(result: Result, full: bool = False) -> str:
    """Unless `full`, only what a person reads first."""
    return printable("\n".join(_result_lines(result, full)))


def notice(result: Result) -> str:
    """For a case that has not moved, and goes on."""
    processes, place = result.evidence.processes, ""
    if result.ranks:
        place = sentence(result.ranks, result.odd_ranks)
    elif processes and processes[0].threads:
        place = f"{processes[0].label} (pid {processes[0].pid}) is {state_of(processes[0].threads[0], '')}"
    head = (
        f"repro: no progress for {result.evidence.silent_seconds or 0:.0f} s in {result.case}; still waiting"
    )
    return printable("\n".join([head, *[f"  {place}"] * bool(place), *_line(result)]))


def _line(result: Result) -> Iterator[str]:
    if result.line:
        yield f"  at {line_in_words(result.line, result.file)}: {result.line_text}"
    if result.test or result.cell:
        yield f"  while running {result.test or f'cell {result.cell}'}"


def _ranks(result: Result, full: bool) -> Iterator[str]:
    if result.ranks and not (result.odd_ranks or result.outcome is Outcome.HANG):
        yield f"  just then: {sentence(result.ranks, ())}"
    recorded = [group for group in result.ranks if group.sequence is not None]
    for group in recorded if full else recorded[:MOST_GROUPS]:
        yield f"  {named(group.ranks)}: {group.collective} {recorded_words(group)}"
    if result.part and result.part.cooperated and result.outcome.failed:
        here = f"{named(result.part.ranks)} of {result.part.size}"
        yield f"  only {here} ran here; `repro show` adds the results of the other nodes"


def describe_processes(processes: Sequence[Process]) -> str:
    return printable("\n".join(processes_lines(processes, None)).lstrip("\n"))


def _result_lines(result: Result, full: bool) -> Iterator[str]:
    evidence = result.evidence
    yield f"{result.outcome}: {result.reason}"
    if result.device:
        yield f"  on {result.device}"
    yield from _line(result)
    yield from _ranks(result, full)
    yield from _guilt(result)
    if result.outcome.failed and result.mode != "inspected":
        how = "forked" if result.mode == "fork" else "in a fresh interpreter"
        yield f"  phase: {result.phase}; after {result.seconds:.1f} s; {how}"
    yield from (f"  {line}" for line in driver_line(result))
    if result.signature:
        yield f"  signature: {result.signature}"
    if evidence.silent_seconds is not None:
        yield f"  last progress: {evidence.silent_seconds:.1f} s before"
    if result.suspect:
        yield f"  suspect: {result.suspect}"
    yield from (f"  warning: {warning}" for warning in result.warnings)
    for issue in evidence.known_issues:
        yield f"  {issue_line(issue)}"
        yield f"    {issue.next_step}"
        yield f"    {issue.link}"
    # A job's launchers and idle workers add nothing to its groups of ranks.
    most = min(sum(len(group.pids) for group in result.ranks) or BRIEF_PROCESSES, BRIEF_PROCESSES)
    yield from processes_lines(evidence.processes, None if full else most)
    if evidence.raised and evidence.raised.frames and (full or not evidence.processes):
        yield ""
        yield f"{evidence.raised.type} was raised at (innermost first):"
        yield from frame_lines(evidence.raised.frames, full)
        if "\n" in evidence.raised.message.strip():
            yield from _section("Its message", evidence.raised.message.splitlines()[: None if full else 12])
    if result.outcome is not Outcome.ERROR or not evidence.raised or evidence.raised.type == "SystemExit":
        yield from _section("Last output", evidence.last_words.splitlines())
    yield from _section("Kernel log", evidence.kernel_log.lines)
    if full:
        yield from _surroundings(result)


def driver_line(result: Result) -> list[str]:
    """The GPU drivers behind a failure, which no backtrace shows once their call has returned."""
    evidence = result.evidence
    within = any(is_gpu_driver(frame.file) for frame in telling_frames(evidence))
    if not (within or evidence.gpu_call or evidence.gpu_error or (result.surfaced and evidence.raised)):
        return []
    names = ", ".join(os.path.basename(each.path) for each in evidence.libraries if is_gpu_driver(each.path))
    return [f"driver: {names}"] if names else []


def issue_line(issue: KnownIssue) -> str:
    return f"known issue ({'confirmed cause' if issue.confirmed else 'a hint'}): {issue.title}"


def _guilt(result: Result) -> Iterator[str]:
    """Whether the line and the backtraces show the cause."""
    case, other = result.spec, result.other_run
    if result.located:
        yield f"  located: this is the guilty {'line' if result.line else 'code'}"
        if other and other.spec and not other.spec.aided:
            yield f"  without --locate: {other.signature or other.outcome}" + (
                f", at {line_in_words(other.line, other.file)}" if other.line else ""
            )
    elif result.surfaced:
        seen = result.line or result.evidence.processes or result.evidence.raised
        yield (
            "  this is only where it surfaced; the cause lies earlier" if seen else "  nothing waited for it"
        )
    tried = any(run and run.spec and run.spec.aided for run in (result, other))
    if (
        case
        and not (tried or is_check(case.name))
        and (result.surfaced or (result.outcome.crashed and is_worth_locating(result)))
    ):
        stopped = result.evidence.silent_seconds is not None
        aim = "to find the cause" if result.surfaced else "if memory was damaged earlier, this finds where"
        yield f"  {aim}: {harness_command(replace(case, aided=True), python=result.python, limits=stopped)}"


def _surroundings(result: Result) -> Iterator[str]:
    evidence = result.evidence
    if not evidence.kernel_log.lines:
        yield ""
        yield "Kernel log: " + (
            "nothing on GPUs or memory" if evidence.kernel_log.available else "unavailable"
        )
    yield from _section(
        "Libraries", [f"{lib.runtime} ({lib.version}): {lib.path}" for lib in evidence.libraries]
    )
    yield from _section("Versions", [f"{name} {version}" for name, version in result.versions.items()])
    if other := result.other_run:
        ours, theirs = (bool(run.spec and run.spec.aided) for run in (result, other))
        which = "that disagreed" if ours == theirs else f"{'under' if theirs else 'without'} the aids"
        yield from _section(f"The run {which}", list(_result_lines(other, True)))


def _section(title: str, lines: Sequence[str]) -> Iterator[str]:
    if lines:
        yield ""
        yield f"{title}:"
        yield from (f"  {line}".rstrip() for line in lines)

"""Turns an observation and its verdict into a result: whom to blame, where and when."""

import re
from itertools import islice
from typing import Any

from msgspec.structs import replace

from repro.engine.verdict.endings import Verdict
from repro.engine.verdict.guilt import add_guilt
from repro.engine.verdict.last_words import lines_of
from repro.engine.verdict.observation import Death, Observation
from repro.engine.verdict.reason import misuse_in_words, reason
from repro.engine.verdict.signature import signature
from repro.engine.verdict.symptoms import symptoms
from repro.evidence.backtrace import FINALIZE
from repro.evidence.frames import IMPORT_MACHINERY, group_alike
from repro.evidence.libraries import clashes
from repro.evidence.programs import is_job
from repro.evidence.symbols import is_system
from repro.model import (
    CRASH_BY_SIGNAL,
    Case,
    Cause,
    Description,
    Evidence,
    Frame,
    Outcome,
    Phase,
    Process,
    Result,
    Thread,
)

LAST_LINES = 12
NO_PTRACE = (
    "ptrace was not available, so there are no native frames; to get them, set kernel.yama.ptrace_scope "
    "to 0 or 1, add SYS_PTRACE to the container, and run outside any debugger"
)
_IMPORT = re.compile(r"\s*(import|from)\s")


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
        warnings=_warnings(seen, verdict),
        **_devices(case.description if outcome is not Outcome.SKIP else Description(), seen.gpus),
        unkillable=seen.unkillable,
        versions=versions,
        peak_memory=seen.peak_memory,
        spec=case,
        output=seen.output,
        evidence=Evidence(
            libraries=list(dict.fromkeys(library for group in seen.libraries for library in group)),
            kernel_log=seen.kernel_log,
            damaged_padding=seen.damaged_padding,
            address_space=seen.address_space,
        ),
    )
    if outcome.failed:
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
    evidence.processes = _ranked(seen.processes, seen.script, culprit)
    evidence.raised = seen.ending.raised if seen.ending else None
    stopped = seen.death is None
    words = (death and death.last_words) or (seen.output[-20_000:] if stopped else seen.stderr_tail)
    evidence.last_words = "\n".join(lines_of(words)[-LAST_LINES:])[-3000:]
    if stopped:
        evidence.silent_seconds = round(max(seen.seconds - seen.last_progress, 0), 1)
    # A fault that a driver told of at the exit leaves the same evidence as an error.
    by_exception = result.outcome is Outcome.ERROR or (
        result.outcome is Outcome.GPU_FAULT and not (stopped or (death and death.signal))
    )
    backtraces = [] if by_exception else [t.frames for process in evidence.processes for t in process.threads]
    backtraces.append(evidence.raised.frames if evidence.raised else [])
    own = _own_frame(backtraces, seen.script)
    at_exit = (
        seen.ending is not None and culprit in (None, seen.pid) and not (by_exception and evidence.raised)
    )
    result.phase = "exit" if at_exit else _phase(own[0] if own else backtraces[0], seen.script)
    if own and not (at_exit and own[0] is backtraces[-1]):
        result.line, result.line_text = own[1].line, own[1].text.strip()
    add_guilt(result, seen)
    result.signature = signature(result, seen.script)
    result.symptoms = symptoms(result, seen)


def _own_frame(backtraces: list[list[Frame]], script: str) -> tuple[list[Frame], Frame] | None:
    found = ((frames, frame) for frames in backtraces for frame in frames if script and frame.file == script)
    return next(found, None)


def _phase(frames: list[Frame], script: str) -> Phase:
    python = [frame for frame in frames if frame.kind == "python"]
    if not script and any(
        frame.function.startswith(FINALIZE) or frame.function == "_shutdown" for frame in frames
    ):
        return "exit"
    # An import that a library does lazily, in the middle of its work, is part of the run.
    for inner, frame in zip([None, *python], python, strict=False):
        called_import = inner is not None and (
            inner.file.startswith(IMPORT_MACHINERY) or "/importlib/" in inner.file
        )
        outermost = frame.file == script if script else frame is python[-1]
        if outermost and (called_import or _IMPORT.match(frame.text)):
            return "import"
    return "run"


def _ranked(processes: list[Process], script: str, culprit: int | None) -> list[Process]:
    """The most telling process first, and in each the most telling thread."""
    for process in processes:
        threads = sorted(
            process.threads, key=lambda thread: (_rank(thread, script), thread.tid != process.pid)
        )
        process.threads = group_alike(threads)
    return sorted(
        processes,
        key=lambda p: (
            p.pid != culprit,
            bool(p.signal),
            _rank(p.threads[0], script) if p.threads else (True,),
        ),
    )


def _rank(thread: Thread, script: str) -> tuple[bool, ...]:
    """Low for a thread that faulted, or that is stuck in a library on the script's behalf."""
    python = [frame for frame in thread.frames if frame.kind == "python"]
    innermost = next((frame for frame in thread.frames if not is_system(frame)), None)
    joining = thread.wait == "child" or any(
        frame.function in ("join", "_shutdown") and is_system(frame) for frame in python
    )
    return (
        not thread.faulted,
        not python and thread.wait != "spinning",
        joining,
        not any(frame.file == script for frame in python),
        thread.wait == "gil",
        innermost is None or innermost.kind != "native",
    )


def _warnings(seen: Observation, verdict: Verdict) -> list[str]:
    warnings = [*seen.warnings, *dict.fromkeys(line for group in seen.libraries for line in clashes(group))]
    if verdict.outcome is not Outcome.GPU_FAULT and seen.gpu_error:
        warnings.append(f"its work made the GPU fault: {seen.gpu_error}")
    elif verdict.outcome is not Outcome.GPU_FAULT and (
        seen.kernel_log.gpu_reset or seen.kernel_log.gpu_wedged
    ):
        warnings.append("the kernel logged a GPU fault or reset while it ran")
    if seen.damaged_padding:
        warnings.append(
            f"something {misuse_in_words(seen.damaged_padding)}; no guard can name a write so near its block"
        )
    if seen.bypassed:
        warnings.append("a Python ran without the guards of --locate, since LD_PRELOAD was changed")
    if seen.unguarded:
        warnings.append(f"there were too few guards for all the blocks, first at {seen.unguarded}")
    fatal = {*CRASH_BY_SIGNAL, *["SIGKILL"] * (seen.out_of_memory or seen.kind == "command")}
    crashes = [d for d in seen.child_deaths if d.signal in fatal and d is not verdict.culprit]
    warnings += [f"{death.label} (pid {death.pid}) died of {death.signal}" for death in crashes[:3]]
    if verdict.outcome is Outcome.PASS:
        jobs = (
            d
            for d in seen.child_deaths
            if d.kind == "python" and d.status and not d.dismissed and is_job(d.words)
        )
        started = (d for d in jobs if d.lineage and all(each.kind != "python" for each in d.lineage))
        warnings += [f"{d.label} (pid {d.pid}) exited with status {d.status}" for d in islice(started, 3)]
    if verdict.outcome is Outcome.PASS and seen.kind == "command" and not seen.traced:
        warnings.append(
            "ptrace was not available, so behind a pipe only a Python's crash or exception would be seen"
        )
    if seen.told_to_end and seen.traced and verdict.outcome is not Outcome.INCOMPLETE:
        warnings.append("something outside the case told it to end")
    if seen.leftovers:
        warnings.append(
            f"it left {seen.leftovers} process{'es' * (seen.leftovers > 1)} running, which we killed"
        )
    if seen.unkillable:
        warnings.append(
            f"SIGKILL did not end pid {', '.join(map(str, seen.unkillable))}; a driver may be stuck"
        )
    if not seen.traced and verdict.outcome.failed and verdict.outcome is not Outcome.ERROR:
        warnings.append(NO_PTRACE)
    return warnings

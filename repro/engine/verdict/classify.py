"""The verdict, as a pure function of what the supervisor saw."""

import re
import signal
from typing import NamedTuple

from repro.engine.verdict.observation import Death, Observation
from repro.model import CRASH_BY_SIGNAL, Cause, Outcome, Raised

SKIP_STATUS = 77
NO_CONTAINER_STATUS = 125
"""How docker and podman say that the container did not start."""
# A case whose pause is this many times its longest earlier one, and at least this long, has stopped.
PAUSE_FACTOR, SHORTEST_HANG = 3, 2.0
# Deaths this close together are one event, and so are a death and the failure after it.
AFTERMATH_SECONDS = 5.0
_ENDS_A_PIPELINE = ("SIGPIPE", "SIGTERM", "SIGINT", "SIGHUP")
_ABOUT_A_CHILD = re.compile(
    r"BrokenProcessPool|TerminatedWorkerError|ProcessExitedException|ChildFailedError|exited unexpectedly"
)
# What a parent raises when a child's answer never comes, or its status is not 0.
_VAGUE = re.compile(
    r"(Assertion|Runtime|EOF|OS|BrokenPipe|Connection\w*|Timeout|\w*Process|Dist\w*)Error|Exception|Empty|SystemExit"
)
_NO_PROGRAM = re.compile(r"(not found|Permission denied)$|^(?!.*shared object).*No such file")
_UNCONDITIONAL = re.compile(r"raise\b|assert (False|0)\b|(sys\.)?exit\(\W*\w*[\d\"']\)")


class Verdict(NamedTuple):
    outcome: Outcome
    cause: Cause
    culprit: int | None = None
    """The process whose death decided it."""


def classify(seen: Observation) -> Verdict:
    death = seen.death
    if death and death.signal:
        # A shell or `timeout` passes its child's signal on by raising it again.
        same = (child for child in _last_burst(seen.child_deaths) if child.signal == death.signal)
        first = next(same, death) if seen.kind == "command" and death.signal in CRASH_BY_SIGNAL else death
        return _by_signal(seen, first)
    own = _stopped(seen) if death is None else _exited(seen, death.status)
    if own.outcome is not Outcome.INCOMPLETE and (child := _child_to_blame(seen, own.outcome)):
        return _by_signal(seen, child, own.cause if own.outcome.failed else None)
    return own


def _by_signal(seen: Observation, death: Death, then: Cause | None = None) -> Verdict:
    child = "" if death.pid == seen.pid else f"{death.label} (pid {death.pid})"
    cause = Cause(
        "out_of_memory" if seen.out_of_memory and death.signal == "SIGKILL" else "signal",
        signal=death.signal,
        child=child,
        first=bool(child) and any(other.signal and other.at > death.at for other in seen.child_deaths),
        then=then,
    )
    return Verdict(CRASH_BY_SIGNAL.get(death.signal, Outcome.KILLED), cause, death.pid)


def _stopped(seen: Observation) -> Verdict:
    silent = seen.seconds - seen.last_progress
    match seen.stop:
        case "deadlock":
            return Verdict(Outcome.HANG, Cause("deadlock"))
        case "interrupted":
            return Verdict(Outcome.INCOMPLETE, Cause("interrupted"))
        case "harness" | None:
            return Verdict(Outcome.INCOMPLETE, Cause("harness_down"))
    stuck = silent >= min(seen.limit / 2, max(PAUSE_FACTOR * seen.longest_pause, SHORTEST_HANG))
    if seen.stop == "stall" or stuck:
        return Verdict(Outcome.HANG, Cause("no_progress", seconds=round(silent, 1)))
    return Verdict(Outcome.TIMEOUT, Cause("time_limit", seconds=seen.limit))


def _exited(seen: Observation, status: int) -> Verdict:
    ending = seen.ending
    if seen.kind == "command":
        return _command_exited(seen, status)
    if ending is None:
        said = "" if seen.script else _last_line(seen.stderr_tail)
        cause = Cause("ended_early", status=status, message=said, started=bool(seen.script))
        return Verdict(Outcome.EARLY_EXIT, cause)
    raised = ending.raised
    if raised and raised.type != "SystemExit":
        cause = Cause("exception", exception=raised.type, message=_first_line(raised.message))
        return Verdict(Outcome.ERROR, cause)
    if ending.code == SKIP_STATUS == status:
        return _skip(seen)
    if raised and ending.code != SKIP_STATUS:
        said = "" if raised.message == str(ending.code) else _first_line(raised.message)
        return Verdict(Outcome.ERROR, Cause("exit_status", status=ending.code, message=said))
    if not seen.finalized:
        return Verdict(Outcome.EARLY_EXIT, Cause("ended_in_exit", status=status))
    if status or ending.code:
        return Verdict(Outcome.ERROR, Cause("failed_in_exit", status=status))
    return Verdict(Outcome.PASS, Cause("finished"))


def _command_exited(seen: Observation, status: int) -> Verdict:
    if status == 0:
        return Verdict(Outcome.PASS, Cause("exit_status", status=0))
    if status == SKIP_STATUS:
        return _skip(seen)
    # Without ptrace, the shell's word is all that we have on its children.
    for name, outcome in CRASH_BY_SIGNAL.items():
        if not seen.traced and status == 128 + signal.Signals[name]:
            return Verdict(outcome, Cause("shell_report", signal=name))
    # All that a command shows of an exception, or of a program that is not there, is its last words.
    said = _last_line(seen.stderr_tail)
    name = said.partition(": ")[0]
    exception = name if name.endswith(("Error", "Exception")) else ""
    missing = status == NO_CONTAINER_STATUS or (status in (126, 127) and _NO_PROGRAM.search(said))
    cause = Cause("exit_status", status=status, exception=exception, message=said, started=not missing)
    return Verdict(Outcome.ERROR, cause)


def _skip(seen: Observation) -> Verdict:
    said = _last_line(seen.stdout_tail) or _last_line(seen.stderr_tail)
    return Verdict(Outcome.SKIP, Cause("skipped", message=said))


def _child_to_blame(seen: Observation, own: Outcome) -> Death | None:
    crashes = [death for death in seen.child_deaths if death.signal in CRASH_BY_SIGNAL]
    if own is Outcome.PASS:
        hidden = [d for d in seen.child_deaths if d.in_pipeline and d.signal not in _ENDS_A_PIPELINE]
        if not hidden or seen.kind != "command":
            return None
        return next(
            d
            for d in seen.child_deaths
            if d.signal == hidden[0].signal and hidden[0].at - d.at < AFTERMATH_SECONDS
        )
    if own is Outcome.TIMEOUT:
        return None
    # Launchers send SIGTERM and then SIGKILL to the survivors, so neither is a cause unless it came first.
    killed = [death for death in _last_burst(seen.child_deaths)[:1] if death.signal != "SIGTERM"]
    burst = _last_burst(crashes)
    named = [death for death in (*burst, *crashes, *killed) if _is_named(seen, death)]
    if named:
        return named[0]
    if seen.out_of_memory and killed and killed[0].signal == "SIGKILL" and own is not Outcome.SKIP:
        return killed[0]
    if not burst or own is Outcome.SKIP:
        return burst[0] if burst else None
    went_on = (seen.last_progress if own is Outcome.HANG else seen.seconds) - burst[-1].at > AFTERMATH_SECONDS
    if seen.kind == "command":
        return burst[0]
    raised = seen.ending and seen.ending.raised
    return None if went_on or (raised and not _may_follow_from_a_child(raised)) else burst[0]


def _last_burst(deaths: list[Death]) -> list[Death]:
    start = len(deaths) - 1
    while start > 0 and deaths[start].at - deaths[start - 1].at < AFTERMATH_SECONDS:
        start -= 1
    return deaths[max(start, 0) :]


def _is_named(seen: Observation, death: Death) -> bool:
    """Whether the failure itself points at this death, which we saw happen."""
    number = signal.Signals[death.signal] if death.signal in signal.Signals.__members__ else 0
    if seen.death and seen.death.status in (128 + number, 256 - number):
        return True
    causes = seen.ending.causes if seen.ending else seen.stderr_tail if seen.kind == "command" else ""
    words = rf"\b{death.pid}\b|\b{death.signal}\b|(?:code|status|with|Error:)\W+-{number:d}\b"
    return bool(re.search(words, causes) or _ABOUT_A_CHILD.search(causes))


def _may_follow_from_a_child(raised: Raised) -> bool:
    """Not if the statement is unindented: nothing that the child did could have avoided it."""
    frames = raised.frames
    unconditional = frames and _UNCONDITIONAL.match(frames[0].text)
    return bool(_VAGUE.fullmatch(raised.type)) and not unconditional


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0][:300]


def _last_line(text: str) -> str:
    """Passing over rules such as `=====`."""
    return next((line.strip()[:300] for line in reversed(text.splitlines()) if re.search(r"\w", line)), "")

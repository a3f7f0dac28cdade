"""Whether a case failed because one of its processes died, and which."""

import re

from repro.engine.verdict.handling import AFTERMATH_SECONDS, Unhandled, signal_number
from repro.engine.verdict.observation import Death, Observation
from repro.model import Cause, Outcome, Raised

_ABOUT_A_CHILD = re.compile(
    r"BrokenProcessPool|TerminatedWorkerError|ProcessExitedException|ChildFailedError|exited unexpectedly"
    r"|crashed while running|CRASHED with signal"
)
# What a parent raises when a child's answer never comes, or its status is not 0.
_VAGUE = re.compile(
    r"(Assertion|Runtime|EOF|OS|BrokenPipe|Connection\w*|Timeout|\w*Process|Dist\w*)Error|Exception|Empty|SystemExit"
)
_UNCONDITIONAL = re.compile(r"raise\b|assert (False|0)\b|(sys\.)?exit\(\W*\w*[\d\"']\)")


def child_to_blame(seen: Observation, loose: list[Unhandled], own: Outcome, cause: Cause) -> Death | None:
    """One that crashed, was killed, or exited in the middle of its program."""
    grave = [each for each in loose if each.death.signal or each.death.early]
    certain = next((each.death for each in grave if each.judge is None), None)
    suspected = None if own is Outcome.TIMEOUT else _suspect(seen, [e for e in grave if e.judge], own, cause)
    return min(filter(None, (certain, suspected)), key=seen.child_deaths.index, default=None)


def _suspect(seen: Observation, judged: list[Unhandled], own: Outcome, cause: Cause) -> Death | None:
    """A Python program saw these die, and may have expected it."""
    ends = {death.pid: death for death in (*seen.child_deaths, seen.death) if death}
    parents = {each.death.pid: ends.get(each.judge or 0) for each in judged}
    crashes = [each.death for each in judged if each.death.crashed]
    # Launchers send SIGTERM and then SIGKILL to the survivors, so neither is a cause unless it came first.
    first = last_burst(
        [death for death in seen.child_deaths if death.signal or death.label.startswith("rank")]
    )[:1]
    killed = [death for death in first if death.pid in parents and death.signal not in ("SIGTERM", "")]
    burst = last_burst(crashes)
    for death in (*burst, *crashes, *killed):
        if _is_named(seen, death, parents[death.pid]):
            return death
    if seen.out_of_memory and killed and killed[0].signal == "SIGKILL" and own is not Outcome.SKIP:
        return killed[0]
    if not burst or own is Outcome.SKIP:
        return burst[0] if burst else None
    parent, raised = parents[burst[-1].pid], seen.ending and seen.ending.raised
    went_on = parent.at if parent else seen.last_progress if own is Outcome.HANG else seen.seconds
    if seen.kind == "command" and cause.exception:
        raised = Raised(type=cause.exception.rpartition(".")[2])
    unrelated = raised and not _may_follow_from_a_child(raised)
    return None if went_on - burst[-1].at > AFTERMATH_SECONDS or unrelated else burst[0]


def worker_lost(seen: Observation, loose: list[Unhandled], own: Outcome) -> Death | None:
    """A Python child whose end came just before a hang or an error, and that is not sure to be its cause."""
    lost = [each.death for each in loose if each.judge and (each.death.kind == "python" or each.death.signal)]
    files = (
        frame.file for process in seen.processes for thread in process.threads for frame in thread.frames
    )
    if _ABOUT_A_CHILD.search(_account(seen, None)) or any(
        file.endswith(("/multiprocessing/pool.py", "/multiprocessing/queues.py")) for file in files
    ):
        # A worker that leaves takes its task with it, whatever its status.
        lost = lost or [death for death in seen.child_deaths if not (death.failed or death.dismissed)][-1:]
    burst = last_burst(lost)
    if own is Outcome.HANG:
        # The other workers may have gone on for long.
        return burst[0] if burst else None
    return burst[0] if burst and seen.seconds - burst[-1].at < AFTERMATH_SECONDS else None


def last_burst(deaths: list[Death]) -> list[Death]:
    start = len(deaths) - 1
    while start > 0 and deaths[start].at - deaths[start - 1].at < AFTERMATH_SECONDS:
        start -= 1
    return deaths[max(start, 0) :]


def _account(seen: Observation, parent: Death | None) -> str:
    """The failure in the words of the program that failed."""
    if seen.ending and parent in (None, seen.death):
        return seen.ending.causes
    # A filter may have held its words back until the end.
    return (parent.last_words if parent else "") + (seen.output[-8000:] if seen.kind == "command" else "")


def _is_named(seen: Observation, death: Death, parent: Death | None) -> bool:
    """Whether the failure itself points at this death, which we saw happen."""
    number, account = signal_number(death), _account(seen, parent)
    if parent and parent.status in (128 + number, 256 - number):
        return True
    words = rf"\b{death.pid}\b|\b{death.signal}\b|(?:code|status|with|Error:)\W+-{number:d}\b"
    return bool(re.search(words, account) or _ABOUT_A_CHILD.search(account))


def _may_follow_from_a_child(raised: Raised) -> bool:
    """Not if the statement is unindented: nothing that the child did could have avoided it."""
    frames = raised.frames
    unconditional = frames and _UNCONDITIONAL.match(frames[0].text)
    return bool(_VAGUE.fullmatch(raised.type)) and not unconditional

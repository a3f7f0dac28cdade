"""What the end of one process means, taken by itself."""

import re
import signal
from typing import NamedTuple

from msgspec.structs import replace

from repro.engine.verdict.handling import Unhandled
from repro.engine.verdict.last_words import (
    failed_tests,
    first_line,
    last_exception,
    last_line,
    tests_in_words,
)
from repro.engine.verdict.observation import Death, Observation
from repro.model import CRASH_BY_SIGNAL, Cause, Outcome

SKIP_STATUS = 77
NO_CONTAINER_STATUS = 125
"""How docker and podman say that the container did not start."""
# A case whose pause is this many times its longest earlier one, and at least this long, has stopped.
PAUSE_FACTOR, SHORTEST_HANG = 3, 2.0
_NO_PROGRAM = re.compile(
    r"(not found|Permission denied|Exec format error)$|^(?!.*shared object).*No such file"
)
_NO_PYTHON = re.compile(
    r"^Fatal Python error: (init_|initfs|config_|preconfig|Py_Initialize|Failed to import enc)"
    r"|python[\d.]*: (error while loading shared libraries|symbol lookup error|.*version `GLIBC)",
    re.MULTILINE,
)


class Verdict(NamedTuple):
    outcome: Outcome
    cause: Cause
    culprit: Death | None = None
    """The death that decided it."""


def end_of(seen: Observation, death: Death) -> Cause:
    child = "" if death.pid == seen.pid else f"{death.label} (pid {death.pid})"
    if not death.signal:
        return Cause("ended_early" if death.early else "exit_status", status=death.status, child=child)
    return Cause(
        "out_of_memory" if seen.out_of_memory and death.signal == "SIGKILL" else "signal",
        signal=death.signal,
        message=death.mapped_file and f"{death.mapped_file} is mapped at that address",
        started=bool(child or seen.script) or seen.kind != "script",
        child=child,
        first=bool(child) and any(other.signal and other.at > death.at for other in seen.child_deaths),
    )


def by_death(seen: Observation, death: Death, then: Cause | None = None) -> Verdict:
    outcome = CRASH_BY_SIGNAL.get(death.signal, Outcome.KILLED) if death.signal else Outcome.EARLY_EXIT
    return Verdict(outcome, replace(end_of(seen, death), then=then), death)


def stopped(seen: Observation) -> Verdict:
    silent = max(seen.seconds - seen.last_progress, 0)
    match seen.stop:
        case "deadlock":
            return Verdict(Outcome.HANG, Cause("deadlock"))
        case "memory":
            return Verdict(Outcome.KILLED, Cause("memory_limit", message=f"{seen.limit / 1e6:,.0f} MB"))
        case "interrupted":
            return Verdict(Outcome.INCOMPLETE, Cause("interrupted"))
        case "harness" | None:
            return Verdict(Outcome.INCOMPLETE, Cause("harness_down"))
    stuck = silent >= min(seen.limit / 2, max(PAUSE_FACTOR * seen.longest_pause, SHORTEST_HANG))
    if seen.stop == "stall" or stuck:
        return Verdict(Outcome.HANG, Cause("no_progress", seconds=round(silent, 1)))
    moving = silent < max(SHORTEST_HANG, seen.limit / 20)
    return Verdict(
        Outcome.TIMEOUT, Cause("time_limit" if moving else "time_limit_in_pause", seconds=seen.limit)
    )


def exited(seen: Observation, death: Death) -> Verdict:
    ending, status = seen.ending, death.status
    if seen.kind == "command":
        return by_death(seen, death) if death.early else exit_of_a_program(seen, death, [])
    if ending is None:
        said = "" if seen.script else last_line(seen.stderr_tail)
        cause = Cause("ended_early", status=status, message=said, started=bool(seen.script))
        return Verdict(Outcome.EARLY_EXIT, cause)
    raised = ending.raised
    if raised and ending.failed_tests:
        names = tests_in_words(ending.failed_tests)
        return Verdict(
            Outcome.ERROR, Cause("test_failed", status=status, exception=raised.type, message=names)
        )
    if raised and raised.type != "SystemExit":
        cause = Cause("exception", exception=raised.type, message=first_line(raised.message))
        return Verdict(Outcome.ERROR, cause)
    if ending.code == SKIP_STATUS == status:
        return _skip(seen)
    if raised and ending.code != SKIP_STATUS:
        if not raised.message and (tests := failed_tests(seen.output)):
            return Verdict(Outcome.ERROR, Cause("test_failed", status=ending.code, message=tests))
        return Verdict(
            Outcome.ERROR, Cause("exit_status", status=ending.code, message=first_line(raised.message))
        )
    if not seen.finalized:
        return Verdict(Outcome.EARLY_EXIT, Cause("ended_in_exit", status=status))
    if status or ending.code:
        return Verdict(Outcome.ERROR, Cause("failed_in_exit", status=status))
    return Verdict(Outcome.PASS, Cause("finished"))


def exit_of_a_program(seen: Observation, death: Death, loose: list[Unhandled]) -> Verdict:
    """Of one that we did not start ourselves. All that it shows of an exception is its last words."""
    cause = end_of(seen, death)
    if death.status == 0:
        return Verdict(Outcome.PASS, cause)
    if death.status == SKIP_STATUS:
        return _skip(seen)
    # Without ptrace, the shell's word may be all that we have on its children.
    for name, outcome in CRASH_BY_SIGNAL.items():
        if not seen.traced and death.status == 128 + signal.Signals[name]:
            return Verdict(outcome, Cause("shell_report", signal=name))
    # A launcher's own traceback says only that a rank failed.
    ranks_or_commands = (e.death for e in loose if e.judge is None or e.death.label.startswith("rank"))
    first = next((each for each in ranks_or_commands if each.kind == "python" and each.status), death)
    accounts = [first.last_words, seen.stderr_tail, seen.stdout_tail * (first.kind == "python")]
    if tests := failed_tests(seen.output) or failed_tests(first.last_words):
        return Verdict(Outcome.ERROR, replace(cause, kind="test_failed", message=tests), first)
    told = [found for found in map(last_exception, accounts) if found[1]]
    exception, said = next((found for found in told if found[0]), last_exception(accounts[0] or accounts[1]))
    if death.status in (126, 127) and not said:
        said = last_line(seen.stdout_tail)
    missing = death.status == NO_CONTAINER_STATUS or (death.status in (126, 127) and _NO_PROGRAM.search(said))
    started = not (missing or _NO_PYTHON.search("\n".join(accounts)))
    return Verdict(Outcome.ERROR, replace(cause, exception=exception, message=said, started=started), first)


def _skip(seen: Observation) -> Verdict:
    said = last_line(seen.stdout_tail) or last_line(seen.stderr_tail)
    return Verdict(Outcome.SKIP, Cause("skipped", message=said))

"""Which of the deaths inside a case nothing above them has dealt with."""

import os
import re
import signal
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from repro.engine.verdict.observation import Death, Observation
from repro.evidence.programs import Ancestor, is_job

if TYPE_CHECKING:
    from repro.engine.verdict.fate import Place

AFTERMATH_SECONDS = 5.0
"""Deaths this close together are one event, and so are a death and the failure after it."""
ANSWER, STATUS, JOB, CRASH = -1, 0, 1, 2
"""How grave an end is. A shell has dealt with one whose `Fate` is a higher number."""
# A status and a command line, where that status only says "no".
_ANSWERS = re.compile(
    r"1 ([ef]?grep|rg|pgrep|diff|cmp|which|test|git( .*)? (diff|grep))( |$)|123 xargs .*grep "
)
_NO_PROGRAM = (126, 127)


class Unhandled(NamedTuple):
    death: Death
    top: Death
    """The last of the failures that followed from it, each in the parent of the one before."""
    judge: int | None
    """A Python program that saw it, and failed or stuck. It may have done so for another reason."""


def unhandled(seen: Observation, root_failed: bool) -> list[Unhandled]:
    return list(_Family(seen, root_failed).unhandled())


def signal_number(death: Death) -> int:
    return signal.Signals[death.signal] if death.signal in signal.Signals.__members__ else 0


def _gravity(death: Death, out_of_memory: bool) -> int:
    if death.crashed or (death.signal == "SIGKILL" and out_of_memory):
        return CRASH
    line = " ".join([str(death.status), *map(os.path.basename, death.words[:1]), *death.words[1:20]])
    if death.dismissed or death.signal == "SIGPIPE" or _ANSWERS.match(line):
        return ANSWER
    if death.early:
        return CRASH
    return JOB if death.kind == "python" and (death.signal or is_job(death.words)) else STATUS


def _shows(death: Death | None) -> bool:
    """Whether its parent could tell from its status."""
    return death is not None and bool(death.signal or death.status)


def _is_ignored(shell: Ancestor) -> bool:
    from repro.engine.verdict.fate import is_ignored

    return is_ignored(shell.source, shell.started)


class _Family:
    def __init__(self, seen: Observation, root_failed: bool) -> None:
        self._seen, self._root_failed = seen, root_failed
        self._failures = [death for death in seen.child_deaths if death.failed]
        self._failed = {death.pid: death for death in (*self._failures, seen.death) if death and death.failed}
        self._stuck = {process.pid for process in seen.processes if not process.signal} - self._failed.keys()
        self._parents = {death.parent for death in self._failures}
        self._last_below = {
            each.pid: death.at
            for death in self._failures
            for each in death.lineage[:1]
            if each.started or death.pid not in self._parents
        }

    def unhandled(self) -> Iterator[Unhandled]:
        for death in self._failures:
            gravity = _gravity(death, self._seen.out_of_memory)
            # A shell that passes a status on adds nothing to it.
            relays = death.kind == "shell" and death.pid in self._parents
            if gravity != ANSWER and not relays and (found := self._follow(death, gravity)):
                yield found

    def _follow(self, death: Death, gravity: int) -> Unhandled | None:
        seen, lineage = self._seen, death.lineage
        if not lineage or lineage[-1].pid != seen.pid:
            # An orphan. If it is a job that a command line left in the background, nobody was to see its end.
            if seen.kind == "command" and gravity == CRASH and not lineage and is_job(death.words):
                return Unhandled(death, death, None)
            lineage += (Ancestor(seen.pid, "python"),)
        top, judge, child, filtered = death, None, self._failed.get(death.pid), False
        for above in lineage:
            end = self._failed.get(above.pid)
            failed = self._root_failed if above.pid == seen.pid else bool(end or above.pid in self._stuck)
            if above.kind == "shell" and child is death and gravity == JOB and _is_ignored(above):
                # The shell may still end with the same status, for another reason.
                return None
            if above.kind == "shell" and not self._follows(child, end):
                place = self._place(above)
                mistyped = place and place.names_a_script and death.status in _NO_PROGRAM
                if place and place.logged and (death.kind == "python" or mistyped):
                    gravity = max(gravity, JOB)
                if not self._gets_past(above, place, death, gravity, child, failed):
                    return None
                filtered |= bool(place and place.piped and not place.logged)
            elif above.kind != "shell" and _shows(child) and (not failed or (end and end.dismissed)):
                return None
            elif above.kind == "python" and _shows(child):
                judge = judge or above.pid
            elif above.kind == "python" and judge and failed:
                # Such as a fork server's worker, which this one waits for.
                pass
            elif above.kind == "python" and (gravity < JOB + filtered or self._runs_tests(above)):
                # Libraries query the machine through pipelines, and tests make things fail on purpose.
                return None
            top = end if end and child is top and _shows(child) else top
            child = end
        return Unhandled(death, top, judge)

    def _runs_tests(self, python: Ancestor) -> bool:
        return self._seen.kind == "function" or bool(re.search(r"\b(pytest|unittest)\b", python.source))

    @cached_property
    def _lacked(self) -> tuple[str, ...]:
        complaint = r"(?<!\S)(\S{1,200}): (?:(?:command )?not found|No such file|Permission denied)"
        return tuple(sorted(set(re.findall(complaint, self._seen.output))))

    def _place(self, shell: Ancestor) -> "Place | None":
        from repro.engine.verdict.fate import place_of

        return place_of(shell.source, shell.started, shell.piped, () if shell.started else self._lacked)

    def _follows(self, child: Death | None, shell: Death | None) -> bool:
        """Whether a shell exited with its child's status."""
        if not (child and shell and shell.kind == "shell"):
            return False
        return shell.status == (child.status or 128 + signal_number(child)) and self._was_last(child, shell)

    def _was_last(self, child: Death, shell: Death) -> bool:
        return child.at >= self._last_below.get(shell.pid, 0) or shell.status > 128

    def _gets_past(
        self,
        shell: Ancestor,
        place: "Place | None",
        death: Death,
        gravity: int,
        child: Death | None,
        failed: bool,
    ) -> bool:
        from repro.engine.verdict.fate import Fate

        if place is None:
            return gravity >= JOB and (shell.piped or child is None)
        if death.signal == "SIGKILL" and gravity < CRASH and place.may_be_killed:
            return False
        end = self._failed.get(shell.pid)
        if child and end and end.kind == "shell" and place.fate <= Fate.EXAMINED and gravity >= JOB:
            gave_up = end.at - child.at < AFTERMATH_SECONDS and self._was_last(child, end)
            if gave_up:
                return True
        # Outside a pipeline, a failure that decides would have been the shell's own.
        hidden = place.piped or not _shows(child) or place.fate > Fate.DECIDES or (failed and gravity >= JOB)
        return place.fate <= gravity and hidden

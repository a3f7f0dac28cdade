"""Which of the deaths inside a case nothing above them has dealt with."""

import os
import re
import signal
from collections.abc import Iterator
from typing import NamedTuple

from repro.engine.verdict.observation import Death, Observation
from repro.evidence.programs import Ancestor

AFTERMATH_SECONDS = 5.0
"""Deaths this close together are one event, and so are a death and the failure after it."""
ANSWER, STATUS, JOB, CRASH = -1, 0, 1, 2
"""How grave an end is. A shell has dealt with one whose `Fate` is a higher number."""
_SEARCHES = re.compile(r"[ef]?grep|rg|pgrep|diff|cmp|which|test")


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


def is_job(death: Death) -> bool:
    """A Python that runs a script, a module or tests, unlike a one-line query or a tool such as pip."""
    rest = " ".join(death.words[1:])
    program = re.sub(r"^(-[WX] ?\S+ |-[bBdEIOPqsSuv]+ )*", "", rest)
    tool = re.match(r"-\w*c |-m ?pip\b|\S*/bin/(?!pytest|torchrun)[\w-]+( |$)", program)
    return death.kind == "python" and not tool


def _gravity(death: Death, out_of_memory: bool) -> int:
    if death.crashed or death.early or (death.signal == "SIGKILL" and out_of_memory):
        return CRASH
    program = os.path.basename("".join(death.words[:1]))
    answers = death.status == 1 and _SEARCHES.fullmatch(program)
    if death.dismissed or death.signal == "SIGPIPE" or answers or not death.failed:
        return ANSWER
    return JOB if is_job(death) or (death.signal and death.kind == "python") else STATUS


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
            lineage += (Ancestor(seen.pid, "python"),)
        top, judge, child = death, None, self._failed.get(death.pid)
        for above in lineage:
            end = self._failed.get(above.pid)
            failed = self._root_failed if above.pid == seen.pid else end or above.pid in self._stuck
            noticed = child is not None and bool(child.signal or child.status)
            if above.kind == "shell":
                if not (
                    self._follows(child, end) or self._gets_past(above, death, gravity, child, bool(failed))
                ):
                    return None
            elif noticed and (not failed or (end and end.dismissed)):
                return None
            elif above.kind == "python" and noticed:
                judge = judge or above.pid
            elif above.kind == "python" and (gravity < JOB or seen.kind == "function"):
                # Libraries query the machine through pipelines, and expect some to fail.
                return None
            top = end if end and child is top and noticed else top
            child = end
        return Unhandled(death, top, judge)

    def _follows(self, child: Death | None, shell: Death | None) -> bool:
        """Whether a shell exited with its child's status."""
        if not (child and shell and shell.kind == "shell"):
            return False
        return shell.status == (child.status or 128 + signal_number(child)) and self._was_last(child, shell)

    def _was_last(self, child: Death, shell: Death) -> bool:
        return child.at >= self._last_below.get(shell.pid, 0) or shell.status > 128

    def _gets_past(
        self, shell: Ancestor, death: Death, gravity: int, child: Death | None, failed: bool
    ) -> bool:
        from repro.engine.verdict.shell_text import Fate, kills, place_of

        place = place_of(shell.source, shell.started, self._seen.output)
        if place is None:
            return gravity >= JOB and (shell.piped or child is None)
        if death.signal == "SIGKILL" and gravity < CRASH and place.fate and kills(shell.source):
            return False
        end = self._failed.get(shell.pid)
        if child and end and end.kind == "shell" and place.fate <= Fate.EXAMINED and gravity >= JOB:
            gave_up = end.at - child.at < AFTERMATH_SECONDS and self._was_last(child, end)
            if gave_up:
                return True
        # Outside a pipeline, a failure that decides would have been the shell's own.
        noticed = child is not None and bool(child.signal or child.status)
        hidden = place.piped or not noticed or place.fate > Fate.DECIDES or (failed and gravity >= JOB)
        return place.fate <= gravity and hidden

"""Which programs a case started, and how each of its processes ended."""

import os
import sys
from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from repro.engine.supervisor.clock import Clock
from repro.engine.verdict.observation import Death, PythonUsed
from repro.evidence import programs, ranks
from repro.evidence.programs import Ancestor
from repro.machine import linux, procfs
from repro.model import Rank

MOST_DEATHS = 2000
_SPAWNED = "--multiprocessing-fork"


class Census:
    def __init__(self, root: int, clock: Clock, last_words: Callable[[int, bool], str]) -> None:
        self.deaths: list[Death] = []
        """In order. Of the children that ended well, only a Python's workers are here."""
        self.dying: dict[int, Death] = {}
        """Those that are not gone yet, and the root's. A later process may get the number of one that is."""
        self.dismissed: set[int] = set()
        """The case itself told these to end, or stopped reading from them."""
        self.first_words: dict[int, tuple[str, ...]] = {}
        self._times: Counter[PythonUsed] = Counter()
        """The hundredths of a second for which each interpreter ran."""
        self.secrets: set[str] = set()
        self.ranks: dict[Rank, None] = {}
        """All that it has had, in order."""
        self._root, self._clock, self._last_words = root, clock, last_words
        self._running: dict[int, PythonUsed] = {}
        self._lineages: dict[int, tuple[Ancestor, ...]] = {}

    def note_program(self, pid: int) -> None:
        from repro.secrets import values_in

        words, variables = procfs.words(pid), procfs.variables(pid)
        self.first_words.setdefault(pid, words)
        self.secrets |= values_in(variables, words)
        if ranks.ranks_in(variables) and (rank := ranks.rank_of(pid, self._root)[0]):
            self.ranks[rank] = None
        self.note_time(pid)
        if programs.kind_of(pid) == "python":
            path, parent = programs.interpreter_of(pid, variables), programs.kind_of(procfs.parent_of(pid))
            helper = pid != self._root and parent == "python"
            used = PythonUsed(programs.is_job(words), not helper, path, variables.get("PYTHONPATH", ""))
            self._running[pid] = used
            self._times[used] += 1

    def note_time(self, pid: int) -> None:
        if used := self._running.pop(pid, None):
            self._times[used] += round(100 * procfs.cpu_seconds(pid))

    def pythons_by_work(self) -> list[PythonUsed]:
        return sorted(
            self._times, key=lambda used: (used.is_job, used.is_top, self._times[used]), reverse=True
        )

    def started_python(self, pid: int) -> bool:
        return pid in self._running

    def lineage(self, pid: int) -> tuple[Ancestor, ...]:
        """It stays known once it has been asked for."""
        if pid not in self._lineages:
            above = programs.ancestors(pid, self._root, self.first_words)
            self._lineages[pid] = tuple(replace(each, source=sys.intern(each.source)) for each in above)
        return self._lineages[pid]

    def adopt(self, pid: int, python: int) -> None:
        """For a child that is gone, and that we know of only from its parent."""
        self._lineages.setdefault(pid, (Ancestor(python, "python"), *self.lineage(python)))

    def note_death(self, pid: int, status: int, *, early: bool = False) -> None:
        code, kind = os.waitstatus_to_exitcode(status), programs.kind_of(pid)
        kind = "python" if pid in self._running else kind
        worker = kind == "python" and (pid not in self.first_words or _SPAWNED in self.first_words[pid])
        if pid in self.dying or not (code or early or worker or pid == self._root):
            return
        death = self.dying[pid] = Death(
            pid=pid,
            at=self._clock.now(),
            signal=linux.signal_name(-code) if code < 0 else "",
            status=max(code, 0),
            label=ranks.label(pid, self._root),
            kind=kind,
            words=procfs.words(pid) or self.first_words.get(pid, ()),
            parent=procfs.parent_of(pid),
            python=self._running.get(pid),
            early=early,
            dismissed=pid in self.dismissed,
            lineage=self.lineage(pid) if code or early else (),
        )
        if (code and kind == "python") or (code < 0 and death.signal != "SIGPIPE"):
            death.last_words = self._last_words(pid, any(each.kind == "shell" for each in death.lineage))
        self.deaths.append(death)
        if len(self.deaths) > MOST_DEATHS:
            # Of the older half, the first that matter stay.
            older, newer = self.deaths[: MOST_DEATHS // 2], self.deaths[MOST_DEATHS // 2 :]
            grave = [each for each in older if each.failed and (each.kind == "python" or each.crashed)]
            self.deaths = grave[: MOST_DEATHS // 4] + newer

    def forget(self, pid: int) -> None:
        for known in (self.first_words, self._running, self._lineages):
            known.pop(pid, None)
        if pid != self._root:
            self.dying.pop(pid, None)
        self.dismissed.discard(pid)

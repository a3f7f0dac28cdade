"""A case's processes where ptrace is denied: we poll for them, and they report on themselves."""

import signal
from contextlib import suppress

import psutil

from repro.engine.supervisor.census import Census
from repro.engine.supervisor.clock import Clock
from repro.engine.supervisor.launch import Launch
from repro.engine.supervisor.self_reports import SelfReports
from repro.engine.supervisor.tracer import Tracer
from repro.engine.supervisor.tree import Tree
from repro.machine import procfs


class UntracedTree(Tree):
    traced = False
    longest_sleep = 0.02
    reports: SelfReports

    def __init__(self, launch: Launch, clock: Clock, census: Census) -> None:
        super().__init__(launch, clock, census, SelfReports())
        self._known: set[psutil.Process] = set()
        self._ever = {self.root}
        self._pythons: set[int] = set()
        """Those that a command started, and that have not been seen to end."""

    def pids(self) -> set[int]:
        # We are a subreaper, so orphans come to us; but not from a child of the controller.
        family = {*self._known, *psutil.Process().children(recursive=True)}
        if not self.root_gone:
            with suppress(psutil.Error):
                family |= {psutil.Process(self.root), *psutil.Process(self.root).children(recursive=True)}
        self._known = {process for process in family if process.is_running()}
        pids = {process.pid for process in self._known} - self._launch.servers
        self._ever |= pids
        return {pid for pid in pids if procfs.stat(pid)[:1] not in ([], ["Z"])}

    def ever(self) -> set[int]:
        return self._ever

    def update(self) -> None:
        ended = [(event.pid, event.value) for event in Tracer().events() if event.what == "dead"]
        if not self.root_gone and (status := self._launch.reported_status()) is not None:
            ended.append((self.root, status))
        for event in self.reports.new_events():
            self._note_event(*event)
        for pid in [pid for pid in self._pythons if procfs.stat(pid)[:1] in ([], ["Z"])]:
            self._pythons.remove(pid)
            if pid != self.root and (number := self.reports.fatal_signal(pid)):
                self._note_death(pid, number)
        for pid, status in ended:
            self._note_death(pid, status)
            self.root_gone |= pid == self.root
            if status == signal.SIGTERM:
                self.told_to_end = self._clock.now()
        self._clock.now()

    def _note_event(self, what: str, pid: int, status: int, witness: int) -> None:
        if what == "replaced":
            self._note_exec(pid)
        elif what == "started":
            self.census.note_program(pid)
            self.census.lineage(pid)
            self._pythons.add(pid)
            self.reports.welcome(pid)
        elif what == "obedient":
            # We cannot see whether the signal came.
            self.told_to_end = self._clock.now()
        elif pid != self.root:
            if what == "reaped":
                self.census.adopt(pid, witness)
            self._note_death(pid, status)

    def adjust_clock(self) -> None:
        self._clock.running = procfs.stat(self.root)[:1] != ["T"]

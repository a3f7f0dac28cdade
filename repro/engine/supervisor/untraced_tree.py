"""A case's processes where ptrace is denied: we poll for them, and they report on themselves."""

import os
from contextlib import suppress

import psutil

from repro.engine.supervisor.launch import Launch
from repro.engine.supervisor.progress import Clock
from repro.engine.supervisor.self_reports import SelfReports
from repro.engine.supervisor.tracer import Tracer
from repro.engine.supervisor.tree import Tree
from repro.machine import procfs


class UntracedTree(Tree):
    traced = False
    longest_sleep = 0.02
    reports: SelfReports

    def __init__(self, launch: Launch, clock: Clock) -> None:
        super().__init__(launch, clock, SelfReports())
        self._known: set[psutil.Process] = set()

    def pids(self) -> set[int]:
        # We are a subreaper, so orphans come to us; but not from a child of the controller.
        family = {*self._known, *psutil.Process().children(recursive=True)}
        if not self.root_gone:
            with suppress(psutil.Error):
                family |= {psutil.Process(self.root), *psutil.Process(self.root).children(recursive=True)}
        self._known = {process for process in family if process.is_running()}
        pids = {process.pid for process in self._known} - self._launch.servers
        return {pid for pid in pids if procfs.stat(pid)[:1] not in ([], ["Z"])}

    def update(self) -> None:
        for event in Tracer().events():
            if event.what == "dead":
                self._note_death(event.pid, event.value)
                self.root_gone |= event.pid == self.root
        if not self.root_gone and (status := self._launch.reported_status()) is not None:
            self._note_death(self.root, status)
            self.root_gone = True

    def close(self) -> None:
        # These deaths came before our kill.
        self.killing = False
        for what, pid, status in self.reports.events():
            if what == "replaced":
                self._note_exec(pid)
            elif os.WIFSIGNALED(status):
                self._note_death(pid, status)
        super().close()

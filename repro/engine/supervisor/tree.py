"""A case's processes: who is alive, who died of what, and the evidence from each."""

import os
import signal
from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import suppress

from repro.engine.supervisor.launch import Launch
from repro.engine.supervisor.progress import Clock
from repro.engine.supervisor.script_notes import has_started
from repro.engine.supervisor.self_reports import SelfReports
from repro.engine.verdict.observation import Death
from repro.evidence.libraries import mapped_libraries
from repro.evidence.process import living_process
from repro.evidence.waits import read_waits
from repro.machine import linux, procfs
from repro.model import Library, Process, Thread


class Tree(ABC):
    """Followed with ptrace or without. Others read its fields, and only it writes them."""

    traced: bool
    longest_sleep: float
    """How long it may go without an `update` while no signal comes."""

    def __init__(self, launch: Launch, clock: Clock, reports: SelfReports | None) -> None:
        self.root = launch.pid
        self.root_gone = False
        self.kind = launch.request.kind
        self.killing = False
        self.deaths: dict[int, Death] = {}
        """The root's, and the others' if by a signal that we did not send."""
        self.processes: dict[int, Process] = {}
        self.libraries: dict[int, list[Library]] = {}
        self.reports = reports
        self._launch = launch
        self._clock = clock

    @abstractmethod
    def pids(self) -> set[int]: ...

    @abstractmethod
    def update(self) -> None:
        """Takes in what has happened, and lets held threads go on."""

    def hear(self, child_signal: linux.Received) -> None:  # noqa: B027
        """Only a tracer learns something from it that `update` does not."""

    def _read(self, reported: dict[int, list[Thread]]) -> dict[int, list[Thread]]:
        """Each process's threads. Without ptrace they are those that it reported itself."""
        return reported

    def position(self, pid: int) -> object:
        """Equal for two samples if no thread's Python frames have changed."""
        return self.reports.position(pid, self.update) if self.reports else None

    def own_threads(self, pids: Collection[int]) -> set[int]:
        return self.reports.own_threads(pids) if self.reports else set()

    def capture_all(self) -> list[Process]:
        """Leaves them held until the next `update`."""
        pids = sorted(self.pids(), key=lambda pid: (pid != self.root, pid))
        waits, ours = read_waits(pids), self.own_threads(pids)
        reported = {pid: self.reports.threads(pid, self.update) if self.reports else [] for pid in pids}
        processes = []
        for pid, threads in self._read(reported).items():
            self._note_libraries(pid)
            process = living_process(pid, self.root, threads, waits)
            process.threads = [thread for thread in process.threads if thread.tid not in ours]
            processes.append(process)
        return processes

    def kill(self, pids: Collection[int]) -> None:
        self.killing = True
        for pid in pids:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)

    def close(self) -> None:
        """Takes in what the processes said of themselves."""
        if self.reports:
            for pid, maps in self.reports.maps_at_exit().items():
                self._note_libraries(pid, maps)
            for pid in self.deaths.keys() - self.processes.keys():
                if threads := self.reports.crashed_threads(pid):
                    self._keep(pid, threads)
            self.reports.close()

    def _note_death(self, pid: int, status: int) -> None:
        code = os.waitstatus_to_exitcode(status)
        ordinary = code >= 0 and pid != self.root
        if ordinary or self.killing or pid in self.deaths or pid in self._launch.servers:
            return
        death = self.deaths[pid] = Death(pid=pid, at=self._clock.now(), label=procfs.label(pid, self.root))
        if code >= 0:
            death.status = code
            return
        death.signal = linux.signal_name(-code)
        parent, out = int(procfs.status(pid).get("PPid", 0)), procfs.link(pid, "fd/1")
        piped = out.startswith("pipe:") and out != procfs.link(parent, "fd/1")
        death.in_pipeline = piped and procfs.is_shell(parent)

    def _note_exec(self, pid: int) -> None:
        if self.kind == "script" and has_started(self._launch.notes, pid):
            self.kind = "command"

    def _note_libraries(self, pid: int, maps: str = "") -> None:
        if libraries := mapped_libraries(maps or procfs.read(pid, "maps")):
            self.libraries[pid] = libraries

    def _keep(self, pid: int, threads: list[Thread], fault_address: int | None = None) -> None:
        death = self.deaths[pid]
        self.processes[pid] = Process(
            pid=pid, label=death.label, signal=death.signal, fault_address=fault_address, threads=threads
        )

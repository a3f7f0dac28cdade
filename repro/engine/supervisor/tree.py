"""A case's processes: who is alive, and the evidence from each."""

import os
import resource
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import suppress

from repro.engine.supervisor.census import Census
from repro.engine.supervisor.clock import Clock
from repro.engine.supervisor.launch import Launch
from repro.engine.supervisor.script_notes import has_started
from repro.engine.supervisor.self_reports import SelfReports
from repro.engine.verdict.observation import Death
from repro.evidence.holding import read_strangers
from repro.evidence.libraries import mapped_libraries
from repro.evidence.process import JobReader, Threads, with_native_frames
from repro.evidence.ranks import is_srun, srun_tasks
from repro.evidence.sampler import Sampler
from repro.evidence.waits import read_waits
from repro.machine import linux, procfs
from repro.model import Library, Process, Thread

CANCEL_SECONDS = 2.0


class Tree(ABC):
    """Followed with ptrace or without. Others read its fields, and only it writes them."""

    traced: bool
    longest_sleep: float
    """How long it may go without an `update` while no signal comes."""

    def __init__(self, launch: Launch, clock: Clock, census: Census, reports: SelfReports | None) -> None:
        self.root = launch.pid
        self.root_gone = False
        self.kind = launch.request.kind
        self.killing = False
        self.told_to_end: float | None = None
        """When something outside the case asked one of its processes to."""
        self.processes: dict[int, Process] = {}
        self.libraries: dict[int, list[Library]] = {}
        self.peak_memory = 0
        self.address_space: int | None = None
        self.census = census
        self.reports = reports
        self._cancelling: dict[int, float] = {}
        self._launch = launch
        self._clock = clock
        self._reader = JobReader(self.root, Sampler(self.update, self._steady))

    @property
    def root_death(self) -> Death | None:
        return self.census.dying.get(self.root)

    @abstractmethod
    def pids(self) -> set[int]: ...

    @abstractmethod
    def ever(self) -> set[int]:
        """Those that are gone too."""

    @abstractmethod
    def update(self) -> None:
        """Takes in what has happened, and lets held threads go on."""

    @abstractmethod
    def adjust_clock(self) -> None:
        """Stops it while the case is suspended, and takes back what our watching has cost."""

    def hear(self, child_signal: linux.Received) -> None:  # noqa: B027
        """Only a tracer learns something from it that `update` does not."""

    def _steady(self, pid: int) -> bool:
        """Keeps its Python frames from changing until the next `update`, if that can be done."""
        return False

    def _unwind(self, python: Threads) -> Threads:
        """With native frames, where ptrace allows."""
        return python

    def add_pending(self, ranks: Sequence[Process]) -> None:
        """From their Flight Recorders, where ptrace allows. From here on, any end is our doing."""
        self.killing = True

    def own_threads(self, pids: Collection[int]) -> set[int]:
        return self.reports.own_threads(pids) if self.reports else set()

    def memory(self, pids: Collection[int]) -> int:
        used = sum(map(procfs.memory_in_use, pids))
        self.peak_memory = max(self.peak_memory, used)
        return used

    def _python_frames(self, pids: set[int], *, force: bool) -> Threads:
        if reports := self.reports:
            return {pid: reports.threads(pid, self.update, force=force) for pid in pids}
        return self._reader.sampler.threads(pids)

    def glance(self, *, force: bool = True) -> list[Process]:
        """Python frames alone. Holding a thread for more would end some waits, such as a long write."""
        tasks = srun_tasks(pids := self.pids())
        threads = self._python_frames(pids, force=force) | Sampler().threads(tasks)
        return self._reader.processes(pids | tasks, threads)

    def capture_all(self) -> list[Process]:
        """May leave them held until the next `update`."""
        tasks = srun_tasks(pids := self.pids())
        waits, ours = read_waits(pids | tasks), self.own_threads(pids)
        python = self._python_frames(pids, force=True)
        threads = self._unwind({pid: python.get(pid, []) for pid in pids})
        threads |= with_native_frames(Sampler().threads(tasks), read_strangers)
        for pid in pids:
            self._note_state(pid)
        processes = self._reader.processes(pids | tasks, threads, waits)
        for process in processes:
            process.threads = [thread for thread in process.threads if thread.tid not in ours]
        return processes

    def kill(self, pids: Collection[int]) -> None:
        self.killing = True
        for pid in pids:
            self.census.note_time(pid)
            # Only srun can end its tasks, which are not its children and may be on other machines.
            gently = is_srun(pid) and time.monotonic() < self._cancelling.setdefault(
                pid, time.monotonic() + CANCEL_SECONDS
            )
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGTERM if gently else signal.SIGKILL)

    def close(self) -> None:
        """Takes in what the processes said of themselves."""
        if self.reports:
            for pid, maps in self.reports.maps_at_exit().items():
                self._note_libraries(pid, maps)
            for death in self.census.deaths:
                if death.pid not in self.processes and (threads := self.reports.crashed_threads(death.pid)):
                    self._keep(death, threads)
            self.reports.close()

    def _note_death(self, pid: int, status: int, *, early: bool = False) -> None:
        if not (self.killing or pid in self._launch.servers):
            self.census.note_death(pid, status, early=early)

    def _note_exec(self, pid: int) -> None:
        if self.kind == "script" and has_started(self._launch.notes, pid):
            self.kind = "command"

    def _note_state(self, pid: int) -> None:
        self._note_libraries(pid, procfs.read(pid, "maps"))
        self.peak_memory = max(self.peak_memory, procfs.memory_in_use(pid, "VmHWM"))
        with suppress(OSError):
            if (limit := resource.prlimit(pid, resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
                self.address_space = limit

    def _note_libraries(self, pid: int, maps: str) -> None:
        if libraries := mapped_libraries(maps):
            self.libraries[pid] = libraries

    def _keep(self, death: Death, threads: list[Thread], fault_address: int | None = None) -> None:
        self.processes[death.pid] = Process(
            pid=death.pid,
            label=death.label,
            signal=death.signal,
            fault_address=fault_address,
            threads=threads,
        )

"""A case's processes: who is alive, who died of what, and the evidence from each."""

import os
import signal
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TYPE_CHECKING

from repro.engine.channel import Request
from repro.engine.supervisor.self_reports import SelfReports
from repro.engine.supervisor.tracer import Event, Tracer
from repro.engine.verdict.observation import Death
from repro.evidence import backtrace, sampler
from repro.evidence.libraries import mapped_libraries
from repro.evidence.waits import wait_of
from repro.machine import linux, procfs
from repro.model.evidence import Library, Process, Thread
from repro.model.outcome import CRASH_BY_SIGNAL

if TYPE_CHECKING:
    import psutil

FAULTS = {*(signal.Signals[name] for name in CRASH_BY_SIGNAL), signal.SIGTRAP, signal.SIGSYS}
SHELLS = {"sh", "dash", "bash", "zsh", "ksh"}
CLD_TRAPPED = 4
SPIN_SAMPLE_SECONDS = 0.1


class Tree:
    def __init__(
        self, root: int, request: Request, *, clock: Callable[[], float], outsiders: Collection[int]
    ) -> None:
        self.root = root
        self.tracer = Tracer()
        self.traced = request.trace and self.tracer.seize(root)
        self.reports = SelfReports() if request.self_report or not self.traced else None
        self.deaths: dict[int, Death] = {}
        """The root's, and the others' if by a signal that we did not send."""
        self.processes: dict[int, Process] = {}
        self.libraries: dict[int, list[Library]] = {}
        self.while_waiting: Callable[[], None] = lambda: None
        """Serves the traced threads' stops, so that none is kept waiting."""
        self.killing = False
        self.root_gone = False
        self._clock = clock
        self._outsiders = outsiders
        self._unseen: dict[int, int] = {}
        self._stops_seen: set[tuple[int, int]] = set()
        self._addresses: dict[int, int] = {}
        self._strays: set[psutil.Process] = set()

    def pids(self) -> set[int]:
        if self.traced:
            return set(self.tracer.processes)
        import psutil

        # We are a subreaper, so orphans come to us; but not from a child of the controller.
        family = {*self._strays, *psutil.Process().children(recursive=True)}
        if not self.root_gone:
            with suppress(psutil.Error):
                family |= {psutil.Process(self.root), *psutil.Process(self.root).children(recursive=True)}
        self._strays = {p for p in family if p.is_running()}
        pids = (p.pid for p in self._strays)
        return {pid for pid in pids if pid not in self._outsiders and procfs.stat(pid)[:1] not in ([], ["Z"])}

    def hear(self, received: linux.Received) -> None:
        """If another thread ends the process before we see a fault's stop, this signal is its only trace."""
        fault = received.code == CLD_TRAPPED and received.status in FAULTS - {signal.SIGTRAP}
        if fault and (received.pid, received.status) not in self._stops_seen:
            self._unseen[received.pid] = received.status

    def fatal_fault(self, event: Event) -> Event | None:
        """The fault that this event shows its process to be dying of."""
        if event.what == "dead" or self.killing or event.pid in self.deaths:
            return None
        if event.what == "exiting":
            ours = (tid for tid in self._unseen if self.tracer.threads.get(tid) == event.pid)
            if (tid := next(ours, None)) is None:
                return None
            event = Event("signal", event.pid, tid, self._unseen[tid])
        if event.what != "signal" or event.value not in FAULTS:
            return None
        self._unseen.pop(event.tid, None)
        self._stops_seen.add((event.tid, event.value))
        # A handler such as faulthandler's sends the signal again, without the address.
        if (address := linux.fault_address(event.tid)) is not None:
            self._addresses[event.tid] = address
        status = procfs.status(event.tid)
        handled = any(procfs.has_signal(status, field, event.value) for field in ("SigCgt", "SigIgn"))
        return None if handled else event

    def note_death(self, pid: int, status: int) -> None:
        code = os.waitstatus_to_exitcode(status)
        if pid in self.deaths or self.killing or pid in self._outsiders or (code >= 0 and pid != self.root):
            return
        death = self.deaths[pid] = Death(pid=pid, at=self._clock(), label=procfs.label(pid, self.root))
        if code >= 0:
            death.status = code
            return
        death.signal = linux.signal_name(-code)
        parent, out = int(procfs.status(pid).get("PPid", 0)), procfs.link(pid, "fd/1")
        piped = out.startswith("pipe:") and out != procfs.link(parent, "fd/1")
        death.in_pipeline = piped and os.path.basename(procfs.link(parent, "exe")) in SHELLS

    def note_libraries(self, pid: int, maps: str = "") -> None:
        if libraries := mapped_libraries(maps or procfs.read(pid, "maps")):
            self.libraries[pid] = libraries

    def capture_dying(self, event: Event, *, native: bool) -> None:
        self.tracer.freeze([event.pid])
        self.note_libraries(event.pid)
        reported = self.reports.crashed_threads(event.pid, event.tid) if self.reports else []
        threads = self._frozen_threads(event.pid, reported, native=native)
        for thread in threads:
            thread.faulted = thread.tid == event.tid
        self.keep(event.pid, threads, self._addresses.get(event.tid))

    def keep(self, pid: int, threads: list[Thread], fault_address: int | None = None) -> None:
        death = self.deaths[pid]
        self.processes[pid] = Process(
            pid=pid, label=death.label, signal=death.signal, fault_address=fault_address, threads=threads
        )

    def position(self, pid: int) -> object:
        if self.reports:
            return self.reports.position(pid, self.while_waiting)
        if "python" not in procfs.read(pid, "maps"):
            return None
        if (position := sampler.sample(pid, self.while_waiting)) != sampler.DENIED:
            return position
        self.tracer.freeze([pid])
        position = backtrace.read_position(pid)
        self.while_waiting()
        return position

    def _frozen_threads(self, pid: int, reported: list[Thread], *, native: bool = True) -> list[Thread]:
        if not self.traced:
            return reported
        # A fault can leave Python's frames in a state that would take pystack, and us, down.
        if self.reports or sampler.sample(pid) == sampler.UNREADABLE:
            return backtrace.overlay(pid, reported)
        return backtrace.read_threads(pid, native=native)

    def own_threads(self, pids: Collection[int]) -> set[int]:
        return self.reports.own_threads(pids) if self.reports else set()

    def read_waits(self, pids: Collection[int]) -> dict[int, str]:
        owners = {tid: pid for pid in pids for tid in procfs.numbers(pid, "task")}
        waits = {tid: wait_of(pid, tid).text for tid, pid in owners.items()}
        if "running" in waits.values():
            before = {tid: procfs.cpu_seconds(tid) for tid in owners}
            time.sleep(SPIN_SAMPLE_SECONDS)
            for tid in (tid for tid, text in waits.items() if text == "running"):
                busy = procfs.cpu_seconds(tid) > before[tid]
                waits[tid] = "spinning" if busy else wait_of(owners[tid], tid).text
        return waits

    def capture_all(self, pids: Collection[int], waits: dict[int, str]) -> list[Process]:
        reported = (
            {pid: self.reports.threads(pid, self.while_waiting) for pid in pids} if self.reports else {}
        )
        self.tracer.freeze(pids)
        processes = []
        for pid in sorted(pids, key=lambda pid: (pid != self.root, pid)):
            self.note_libraries(pid)
            threads = self._frozen_threads(pid, reported.get(pid, []))
            threads = threads or [Thread(tid=tid) for tid in procfs.numbers(pid, "task")]
            threads = [thread for thread in threads if thread.tid not in self.own_threads([pid])]
            for thread in threads:
                thread.waits_on = waits.get(thread.tid, "")
            processes.append(Process(pid=pid, label=procfs.label(pid, self.root), threads=threads))
        return processes

    def kill(self, pids: Collection[int]) -> None:
        self.killing = True
        for pid in pids:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)

    def close(self) -> list[int]:
        """Takes in what untraced processes said of themselves. Returns those that called `exec`."""
        if self.reports is None:
            return []
        events = [] if self.traced else self.reports.events()
        self.killing = False
        for what, pid, status in events:
            if what == "reaped" and os.WIFSIGNALED(status):
                self.note_death(pid, status)
        for pid, maps in self.reports.maps_at_exit().items():
            self.note_libraries(pid, maps)
        for pid in self.deaths.keys() - self.processes.keys():
            if threads := self.reports.crashed_threads(pid):
                self.keep(pid, threads)
        self.reports.close()
        return [pid for what, pid, _ in events if what == "replaced"]

"""A case's processes under ptrace, which holds each for its evidence at the moment that it dies."""

import math
import os
import signal
from collections.abc import Callable

from repro.engine.supervisor.launch import Launch
from repro.engine.supervisor.progress import Clock
from repro.engine.supervisor.script_notes import has_ended
from repro.engine.supervisor.self_reports import SelfReports
from repro.engine.supervisor.tracer import Event, Tracer
from repro.engine.supervisor.tree import Tree
from repro.evidence import backtrace, sampler
from repro.evidence.process import read_threads
from repro.evidence.waits import leaves_alone
from repro.machine import linux, procfs
from repro.model import CRASH_BY_SIGNAL, Thread

FAULTS = {*(signal.Signals[name] for name in CRASH_BY_SIGNAL), signal.SIGTRAP, signal.SIGSYS}
CLD_TRAPPED = 4
# A script may crash children by the thousand on purpose. Their backtraces get this much, plus a tenth.
CHILD_EVIDENCE_SECONDS = 5.0


class TracedTree(Tree):
    traced = True
    longest_sleep = math.inf

    def __init__(
        self, launch: Launch, clock: Clock, tracer: Tracer, on_root_dying: Callable[[], None]
    ) -> None:
        super().__init__(launch, clock, SelfReports() if launch.request.self_report else None)
        self._tracer = tracer
        self._on_root_dying = on_root_dying
        self._unseen: dict[int, int] = {}
        self._stops_seen: set[tuple[int, int]] = set()
        self._addresses: dict[int, int] = {}

    def pids(self) -> set[int]:
        return self._tracer.processes - ({self.root} if self.root_gone else set())

    def update(self) -> None:
        for event in self._tracer.events():
            if fault := self._fatal_fault(event):
                self._note_death(fault.pid, fault.value)
                self._capture(fault, native=True)
            elif event.what == "exec":
                self._note_exec(event.pid)
            elif event.what == "exiting":
                self._note_exiting(event)
            elif event.what == "dead":
                self._note_death(event.pid, event.value)
                self.root_gone |= event.pid == self.root

    def hear(self, child_signal: linux.Received) -> None:
        """If another thread ends the process before we see a fault's stop, this signal is its only trace."""
        fault = child_signal.code == CLD_TRAPPED and child_signal.status in FAULTS - {signal.SIGTRAP}
        if fault and (child_signal.pid, child_signal.status) not in self._stops_seen:
            self._unseen[child_signal.pid] = child_signal.status

    def position(self, pid: int) -> object:
        if self.reports or "python" not in procfs.read(pid, "maps"):
            return super().position(pid)
        if (position := sampler.sample(pid, self.update)) == sampler.DENIED:
            self._tracer.freeze([pid])
            position = backtrace.read_position(pid)
            self.update()
        return position

    def _read(self, reported: dict[int, list[Thread]], *, native: bool = True) -> dict[int, list[Thread]]:
        self._tracer.freeze(reported)
        return {
            pid: backtrace.overlay(pid, threads) if self.reports else read_threads(pid, native=native)
            for pid, threads in reported.items()
        }

    def _fatal_fault(self, event: Event) -> Event | None:
        """The fault that this event shows its process to be dying of."""
        if event.what == "dead" or self.killing or event.pid in self.deaths:
            return None
        if event.what == "exiting":
            ours = (tid for tid in self._unseen if self._tracer.threads.get(tid) == event.pid)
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

    def _note_exiting(self, event: Event) -> None:
        # The first thread to leave a process may be alone in leaving; the last one cannot be.
        last = sum(pid == event.pid for pid in self._tracer.threads.values()) == 1
        if self.killing or event.pid in self.deaths or not (last or event.tid == event.pid):
            return
        ended, signalled = has_ended(self._launch.notes), os.WIFSIGNALED(event.value)
        quiet_function = self.kind == "function" and ended and not signalled
        if not quiet_function:
            self._note_libraries(event.pid)
        if not (last or signalled or not leaves_alone(event.tid)):
            return
        self._note_death(event.pid, event.value)
        if event.pid != self.root:
            return
        if signalled or (not ended and self.kind != "command"):
            self._capture(event, native=not signalled)
        elif quiet_function and last and not procfs.numbers(event.pid, "fd"):
            # Only its memory is left, so the next test may start while the kernel frees that.
            self.root_gone = True

    def _capture(self, event: Event, *, native: bool) -> None:
        if event.pid == self.root:
            self._on_root_dying()
        elif self._clock.held > CHILD_EVIDENCE_SECONDS + self._clock.now() / 10:
            return
        with self._clock.paused():
            reported = self.reports.crashed_threads(event.pid, event.tid) if self.reports else []
            threads = self._read({event.pid: reported}, native=native)[event.pid]
            self._note_libraries(event.pid)
            for thread in threads:
                thread.faulted = thread.tid == event.tid
            self._keep(event.pid, threads, self._addresses.get(event.tid))

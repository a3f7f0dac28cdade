"""A case's processes under ptrace, which holds each for its evidence at the moment that it dies."""

import math
import os
import select
import signal
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from repro.engine.supervisor.census import Census
from repro.engine.supervisor.clock import Clock, Toll
from repro.engine.supervisor.launch import Launch
from repro.engine.supervisor.script_notes import has_ended
from repro.engine.supervisor.self_reports import SelfReports
from repro.engine.supervisor.tracer import STOP_SIGNALS, Event, Tracer
from repro.engine.supervisor.tree import Tree
from repro.evidence import backtrace
from repro.evidence.callers import as_if_returned
from repro.evidence.exits import has_finalized, is_cut_short
from repro.evidence.heap import misuse_at
from repro.evidence.process import Threads, read_threads, with_native_frames
from repro.evidence.programs import has_python
from repro.evidence.ranks import label
from repro.evidence.waits import leaves_alone, wait_of
from repro.machine import linux, procfs
from repro.machine.pipes import writers_without_a_reader
from repro.model import CRASH_BY_SIGNAL, NO_CODE, Frame, Process, Thread

FAULTS = {*(signal.Signals[name] for name in CRASH_BY_SIGNAL), signal.SIGTRAP, signal.SIGSYS}
REQUESTS_TO_END = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
CLD_TRAPPED = 4
STOP_SECONDS = 0.1
# A script may crash children by the thousand on purpose. Their backtraces get this much, plus a tenth.
CHILD_EVIDENCE_SECONDS = 5.0


class _Fault(NamedTuple):
    number: int = 0
    address: int | None = None
    registers: Sequence[int] = ()


class TracedTree(Tree):
    traced = True

    def __init__(
        self, launch: Launch, clock: Clock, census: Census, tracer: Tracer, on_root_dying: Callable[[], None]
    ) -> None:
        super().__init__(launch, clock, census, SelfReports() if launch.request.self_report else None)
        self.longest_sleep = 0.02 if self.reports else math.inf
        self._tracer = tracer
        self._on_root_dying = on_root_dying
        self._toll = Toll(clock)
        self._unseen: dict[int, int] = {}
        self._stops_seen: set[tuple[int, int]] = set()
        self._faults: dict[int, _Fault] = {}
        self._written: dict[int, int] = {}
        self._suspended: dict[int, float] = {}
        """Since when, by the real clock."""

    def pids(self) -> set[int]:
        return self._tracer.processes - ({self.root} if self.root_gone else set())

    def ever(self) -> set[int]:
        return self._tracer.ever

    def update(self) -> None:
        for event in self._tracer.events():
            self._toll.stops[event.tid] += 1
            self._toll.signals += event.what == "signal" and event.value != signal.SIGCHLD
            if fault := self._fatal_fault(event):
                self._note_death(fault.pid, fault.value)
                self.census.note_time(fault.pid)
                self._capture(fault, native=True)
            elif event.what == "signal":
                self._note_signal(event)
            elif event.what == "exec":
                self._note_exec(event.pid)
                if event.pid != self.root or self.kind == "command":
                    self.census.note_program(event.pid)
            elif event.what == "exiting":
                self._note_exiting(event)
            else:
                self._note_death(event.pid, event.value)
                self.census.forget(event.pid)
                self._suspended.pop(event.pid, None)
                self._written.pop(event.pid, None)
                self.root_gone |= event.pid == self.root
        for what, pid, *_ in self.reports.new_events() if self.reports else ():
            if what == "started" and self.reports:
                self.reports.welcome(pid)
        self._clock.now()
        self._clock.running = not self._suspended

    def adjust_clock(self) -> None:
        self._toll.refund()
        # One that blocks SIGCONT goes on without our hearing of it.
        for pid, since in list(self._suspended.items()):
            if time.monotonic() - since > STOP_SECONDS and procfs.stat(pid)[:1] not in (["t"], ["T"]):
                del self._suspended[pid]

    def hear(self, child_signal: linux.Received) -> None:
        """If another thread ends the process before we see a fault's stop, this signal is its only trace."""
        fault = child_signal.code == CLD_TRAPPED and child_signal.status in FAULTS - {signal.SIGTRAP}
        if fault and (child_signal.pid, child_signal.status) not in self._stops_seen:
            self._unseen[child_signal.pid] = child_signal.status

    def _steady(self, pid: int) -> bool:
        before, self._written[pid] = self._written.get(pid, 0), procfs.written(pid)
        if self._written[pid] - before > select.PIPE_BUF:
            # It could begin a long write just as we hold it, and lose a part of that.
            return False
        waits = {tid: wait_of(pid, tid) for tid in procfs.numbers(pid, "task")}
        # These run no Python meanwhile. Holding one could end its wait, and would look like a sign of life.
        asleep = {
            tid
            for tid, wait in waits.items()
            if wait.kind in ("descriptor", "signal", "other")
            or (wait.kind not in ("running", "gil") and wait.seconds > STOP_SECONDS)
        }
        self._tracer.freeze([pid], asleep)
        return True

    def _unwind(self, python: Threads) -> Threads:
        def read(pids: list[int]) -> Threads:
            return self._read({pid: python[pid] for pid in pids if has_python(pid)})

        # Threads that report on themselves have no ids by which to match them.
        return self._read(python) if self.reports else with_native_frames(python, read)

    def _read(self, reported: Threads, *, native: bool = True) -> Threads:
        self._tracer.freeze(reported)
        return {
            pid: backtrace.overlay(pid, threads) if self.reports else read_threads(pid, native=native)
            for pid, threads in reported.items()
        }

    def add_pending(self, ranks: Sequence[Process]) -> None:
        from repro.evidence.flight_recorder import add_pending

        super().add_pending(ranks)
        add_pending([rank for rank in ranks if rank.pid in self.pids()], self._tracer.freeze, self.update)

    def _note_signal(self, event: Event) -> None:
        if event.value == signal.SIGPIPE:
            self.census.dismissed.update(writers_without_a_reader(event.pid))
        elif event.value not in (*FAULTS, signal.SIGCHLD, signal.SIGCONT):
            sender = linux.signal_origin(event.tid).sender
            outside = sender is not None and sender not in self._tracer.ever
            to_end = event.value in REQUESTS_TO_END
            if outside and event.value == signal.SIGSTOP:
                self._suspended[event.pid] = time.monotonic()
            elif outside and to_end:
                self.told_to_end = self._clock.now()
            elif not outside and sender != event.pid and (to_end or (sender and self._is_fatal(event))):
                self.census.dismissed.add(event.pid)

    def _is_fatal(self, event: Event) -> bool:
        harmless = (*STOP_SIGNALS, signal.SIGURG, signal.SIGWINCH)
        return event.value not in (*harmless, *procfs.signals(event.tid, "SigCgt", "SigIgn"))

    def _fatal_fault(self, event: Event) -> Event | None:
        """The fault that this event shows its process to be dying of."""
        if event.what == "dead" or self.killing or event.pid in self.census.dying:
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
        # A handler such as faulthandler's sends the signal again, from another place and without the address.
        origin = linux.signal_origin(event.tid)
        if origin.sender is None or self._faults.get(event.tid, _Fault()).number != event.value:
            registers = linux.registers(event.tid) if origin.sender is None else ()
            self._faults[event.tid] = _Fault(event.value, origin.address, registers)
        return event if self._is_fatal(event) else None

    def _note_exiting(self, event: Event) -> None:
        # The first thread to leave a process may be alone in leaving; the last one cannot be.
        last = sum(pid == event.pid for pid in self._tracer.threads.values()) == 1
        if self.killing or event.pid in self.census.dying or not (last or event.tid == event.pid):
            return
        ended, signalled = has_ended(self._launch.notes), os.WIFSIGNALED(event.value)
        quiet_function = self.kind == "function" and ended and not signalled
        if not quiet_function:
            self._note_state(event.pid)
        if not (last or signalled or not leaves_alone(event.tid)):
            return
        threads = [] if signalled else self._threads_cut_short(event)
        self._note_death(event.pid, event.value, early=bool(threads))
        self.census.note_time(event.pid)
        if threads:
            self._keep(self.census.dying[event.pid], threads)
        elif event.pid != self.root:
            return
        elif signalled or (not ended and self.kind != "command"):
            self._capture(event, native=not signalled)
        elif quiet_function and last and not procfs.numbers(event.pid, "fd"):
            # Only its memory is left, so the next test may start while the kernel frees that.
            self.root_gone = True

    def _threads_cut_short(self, event: Event) -> list[Thread]:
        """Of a Python that a command line started, or a rank, if it ends in the middle of its program."""
        pid = event.pid
        if self.kind != "command" or not self.census.started_python(pid) or has_finalized(pid):
            return []
        below_python = any(each.kind == "python" for each in self.census.lineage(pid))
        if below_python and not label(pid, self.root).startswith("rank"):
            return []
        with self._clock.paused():
            self._tracer.freeze([pid])
            threads = read_threads(pid)
        # A thread that only follows the one which called `exit` is not in that call.
        for thread in threads:
            thread.faulted = procfs.read(thread.tid, "syscall").startswith(f"{linux.EXIT_GROUP} ")
        return threads if is_cut_short(threads) else []

    def _capture(self, event: Event, *, native: bool) -> None:
        if event.pid == self.root:
            self._on_root_dying()
        elif self._clock.held > CHILD_EVIDENCE_SECONDS + self._clock.now() / 10:
            return
        death = self.census.dying[event.pid]
        fault = self._faults.get(event.tid, _Fault()) if event.what == "signal" else _Fault()
        with self._clock.paused():
            reported = self.reports.crashed_threads(event.pid, event.tid) if self.reports else []
            self._tracer.freeze([event.pid])
            with as_if_returned(event.pid, event.tid, fault.registers) as moved:
                threads = self._read({event.pid: reported}, native=native)[event.pid]
            self._note_state(event.pid)
            for thread in threads:
                thread.faulted = thread.tid == event.tid
                if thread.faulted and moved:
                    wild = fault.number == signal.SIGSEGV and fault.address == fault.registers[linux.PC]
                    thread.frames.insert(0, Frame("native", NO_CODE if wild else ""))
            self._keep(death, threads, fault.address)
            if fault.number == signal.SIGSEGV and fault.address:
                frames = next((thread.frames for thread in threads if thread.faulted), [])
                self.processes[event.pid].misuse = misuse_at(event.pid, fault.address, frames)
            if fault.number == signal.SIGBUS and fault.address:
                death.mapped_file = procfs.mapped_file(event.pid, fault.address)

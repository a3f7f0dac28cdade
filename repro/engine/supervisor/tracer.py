"""Follows a process tree with ptrace. The kernel kills the tree if we die."""

import os
import signal
import time
from collections import deque
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from repro.machine import linux, procfs

STOP_SIGNALS = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
FREEZE_SECONDS = 1.0


class Event(NamedTuple):
    """For all but `dead`, the thread is held until the next event is asked for."""

    what: Literal["signal", "exec", "exiting", "dead"]
    pid: int
    tid: int
    value: int
    """A signal's number, or a wait status."""


class Tracer:
    def __init__(self) -> None:
        self.processes: set[int] = set()
        self.ever: set[int] = set()
        """Those that are gone too."""
        self.threads: dict[int, int] = {}
        """The process of each thread that can still run."""
        self._seized = False
        """Until then, any child that dies may be the case's."""
        self._held: set[int] = set()
        self._queue: deque[tuple[int, int]] = deque()

    def seize(self, pid: int) -> bool:
        if not linux.ptrace(linux.SEIZE, pid, linux.SEIZE_OPTIONS):
            return False
        self._seized = True
        self._register(pid)
        # A library's fork handler may have started threads already.
        for tid in procfs.numbers(pid, "task"):
            if tid != pid and linux.ptrace(linux.SEIZE, tid, linux.SEIZE_OPTIONS):
                self._register(tid)
        return True

    def events(self) -> Iterator[Event]:
        """What has happened so far. It ends even if the tree keeps us busy."""
        self._collect()
        while self._queue:
            tid, status = self._queue.popleft()
            if not os.WIFSTOPPED(status):
                self.threads.pop(tid, None)
                if tid in self.processes or not self._seized:
                    self.processes.discard(tid)
                    yield Event("dead", tid, tid, status)
                continue
            pid, event, number = self.threads.get(tid, tid), status >> 16, os.WSTOPSIG(status)
            if event == 0:
                yield Event("signal", pid, tid, number)
            elif event == linux.EVENT_EXEC:
                self.threads = {t: p for t, p in self.threads.items() if p != pid} | {pid: pid}
                yield Event("exec", pid, tid, 0)
            elif event == linux.EVENT_EXIT:
                code = linux.event_message(tid)
                if code is not None:
                    yield Event("exiting", pid, tid, code)
                self.threads.pop(tid, None)
            stays_stopped = event == linux.EVENT_STOP and number in STOP_SIGNALS
            self._held.discard(tid)
            linux.ptrace(linux.LISTEN if stays_stopped else linux.CONT, tid, 0 if event else number)

    def freeze(self, pids: Collection[int], spared: Collection[int] = ()) -> None:
        """Hold every thread of these processes until `events` goes on. One stuck in the kernel stays out."""
        deadline = time.monotonic() + FREEZE_SECONDS
        asked: set[int] = set()
        while time.monotonic() < deadline:
            running = {
                tid for tid, pid in self.threads.items() if pid in pids and tid not in spared
            } - self._held
            if not running:
                return
            for tid in running - asked:
                linux.ptrace(linux.INTERRUPT, tid)
            asked |= running
            time.sleep(0.0005)
            self._collect()

    def _collect(self) -> None:
        while True:
            try:
                tid, status = os.waitpid(-1, os.WNOHANG | linux.WAIT_ALL)
            except ChildProcessError:
                return
            if not tid:
                return
            self._queue.append((tid, status))
            if not os.WIFSTOPPED(status):
                self.threads.pop(tid, None)
                continue
            self._held.add(tid)
            self._register(tid)
            if status >> 16 in (linux.EVENT_FORK, linux.EVENT_VFORK):
                self._register(linux.event_message(tid))

    def _register(self, tid: int | None) -> None:
        if tid and tid not in self.threads:
            status = procfs.status(tid)
            if status.get("TracerPid", "0") != "0" and not status["State"].startswith(("Z", "X")):
                self.threads[tid] = int(status["Tgid"])
                self.processes.add(self.threads[tid])
                self.ever.add(self.threads[tid])

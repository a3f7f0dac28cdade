"""Watches one case to its end: the clock, the output and the clean-up."""

import math
import os
import select
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

from repro.engine.channel import Backtraces, Channel, Exiting, Provisional, Request
from repro.engine.supervisor import alarm
from repro.engine.supervisor.launch import Launch
from repro.engine.supervisor.output import Pipes
from repro.engine.supervisor.progress import Progress
from repro.engine.supervisor.script_notes import apply_notes
from repro.engine.supervisor.tracer import Event
from repro.engine.verdict.observation import Ending, Observation, Stop
from repro.engine.worker._repro_server import DEVICES
from repro.evidence.deadlock import DeadlockProof
from repro.evidence.kernel_log import KernelWindow
from repro.evidence.waits import leaves_alone
from repro.machine import linux, procfs

TICK = 0.2
UNTRACED_TICK = 0.02
# For helpers that tidy up when their parent ends, such as multiprocessing's resource tracker.
GRACE_SECONDS = 0.3
KILL_SECONDS = 3.0
# A script may crash children by the thousand on purpose. Their backtraces get this much, plus a tenth.
CHILD_EVIDENCE_SECONDS = 5.0


@dataclass
class Controller:
    channel: Channel
    signals: linux.SignalQueue


class Watch:
    def __init__(self, request: Request, launch: Launch, controller: Controller) -> None:
        self._request = request
        self._launch = launch
        self._controller = controller
        self._seen = Observation(kind=request.kind, pid=launch.pid, forked=launch.forked)
        self._output = Pipes(launch.pipes, controller.channel if request.echo else None)
        self._progress = Progress()
        self._limit = self._deadline = request.timeout or math.inf
        self._stall = request.stall or math.inf
        self._proof = DeadlockProof()
        self._started = time.monotonic()
        self._evidence_seconds = 0.0
        self._announces_exit = launch.forked and bool(request.preload)
        self._tree = launch.release(self._now)
        self._kernel = KernelWindow()
        self._seen.traced = self._tree.traced
        self._tree.while_waiting = self._handle_events

    def run(self) -> Observation:
        try:
            for descriptor, data in self._launch.import_output:
                self._output.take(descriptor, data)
            next_look = min(TICK, self._deadline)
            while not (self._tree.root_gone or self._seen.stop):
                self._wait(min(next_look - self._now(), self._announce_exit()))
                if self._now() >= next_look:
                    self._look()
                    next_look = min(self._now() + TICK, self._deadline)
        finally:
            self._seen.seconds = self._seen.seconds or self._now()
            self._clean_up()
        return self._conclude()

    def _announce_exit(self) -> float:
        """Returns how soon to look again."""
        if not self._announces_exit:
            return math.inf
        if ("finalizing",) in self._launch.notes.read():
            self._announces_exit = False
            # A device is given back only at the very end.
            files = (procfs.link(self._tree.root, f"fd/{fd}") for fd in procfs.numbers(self._tree.root, "fd"))
            apply_notes(self._seen, self._launch.notes.read())
            clean = self._seen.ending == Ending() and self._tree.pids() == {self._tree.root}
            if clean and not any(file.startswith(DEVICES) for file in files):
                self._controller.channel.send(Exiting())
        return max(0.01, self._now() / 20)

    def _now(self) -> float:
        """The time that we hold the case for evidence is not the case's."""
        return time.monotonic() - self._started - self._evidence_seconds

    def _off_the_clock(self, work: Callable[[], object]) -> None:
        started = time.monotonic()
        work()
        self._evidence_seconds += time.monotonic() - started

    def _wait(self, seconds: float) -> None:
        channel, signals, pipes = self._controller.channel, self._controller.signals, self._launch.pipes
        watched = [signals.descriptor, *pipes, *([] if channel.closed else [channel.connection.fileno()])]
        seconds = max(0.001, seconds if self._tree.traced else min(seconds, UNTRACED_TICK))
        ready, writable, _ = select.select(watched, [channel.connection] * bool(channel.backlog), [], seconds)
        for pipe in set(ready).intersection(pipes):
            if self._output.read(pipe) and not (self._seen.stop or self._tree.root_gone):
                self._progress.moved(self._now())
        if writable:
            channel.flush()
        if channel.connection.fileno() in ready:
            channel.fill()
        if channel.closed:
            self._seen.stop = "harness"
        for received in signals.drain():
            if received.number == signal.SIGCHLD:
                self._tree.hear(received)
            elif self._tree.root_gone or self._seen.stop:
                pass
            elif received.number == signal.SIGUSR1:
                self._off_the_clock(self._send_backtraces)
            else:
                self._stop("interrupted")
        self._handle_events()

    def _handle_events(self) -> None:
        tree = self._tree
        for event in tree.tracer.events():
            if fault := tree.fatal_fault(event):
                tree.note_death(fault.pid, fault.value)
                self._capture(fault, native=True)
            elif event.what == "exec":
                self._note_exec(event.pid)
            elif event.what == "exiting":
                self._note_exiting(event)
            elif event.what == "dead":
                tree.note_death(event.pid, event.value)
                tree.root_gone |= event.pid == tree.root
        if not (tree.traced or tree.root_gone) and (status := self._launch.reported_status()) is not None:
            tree.note_death(tree.root, status)
            tree.root_gone = True

    def _note_exec(self, pid: int) -> None:
        started = any(record[:2] == ("started", pid) for record in self._launch.notes.read())
        if started and self._seen.kind == "script":
            self._seen.kind = "command"

    def _note_exiting(self, event: Event) -> None:
        tree = self._tree
        # The first thread to leave a process may be alone in leaving; the last one cannot be.
        last = sum(pid == event.pid for pid in tree.tracer.threads.values()) == 1
        if tree.killing or event.pid in tree.deaths or not (last or event.tid == event.pid):
            return
        ended = any(record[0] in ("exited", "raised") for record in self._launch.notes.read())
        is_root, signalled = event.pid == tree.root, os.WIFSIGNALED(event.value)
        quiet_function = self._seen.kind == "function" and ended and not signalled
        if not quiet_function:
            tree.note_libraries(event.pid)
        if not (last or signalled or not leaves_alone(event.tid)):
            return
        tree.note_death(event.pid, event.value)
        if is_root and (signalled or (not ended and self._seen.kind != "command")):
            self._capture(event, native=not signalled)
        elif is_root and quiet_function and last and not procfs.numbers(event.pid, "fd"):
            # Only its memory is left, so the next test may start while the kernel frees that.
            tree.root_gone = True
            tree.tracer.processes.discard(event.pid)

    def _capture(self, event: Event, *, native: bool) -> None:
        if event.pid == self._tree.root:
            self._seen.seconds = self._now()
            self._send_provisional()
        elif self._evidence_seconds > CHILD_EVIDENCE_SECONDS + self._now() / 10:
            return
        self._off_the_clock(lambda: self._tree.capture_dying(event, native=native))

    def _look(self) -> None:
        progress, now = self._progress, self._now()
        if death := self._tree.deaths.get(self._tree.root):
            # A process can be dead and yet stuck in a driver as the kernel closes its files.
            self._tree.root_gone |= now - death.at > KILL_SECONDS
        if death or self._seen.stop:
            return
        self._follow_test_timer()
        pids = self._tree.pids()
        if now - progress.last >= TICK and self._deadlocked(pids):
            return
        limit = min(self._limit, self._stall)
        progress.sample(now, limit, lambda: self._position(pids), force=now - progress.last >= self._stall)
        if self._tree.root in self._tree.deaths:
            return
        if now - progress.last >= self._stall:
            self._stop("stall", self._stall)
        elif now >= self._deadline:
            self._stop("timeout", self._limit)

    def _follow_test_timer(self) -> None:
        """pytest-timeout may time only a part of a test's process."""
        for record in self._launch.notes.read():
            if record[0] == "timer":
                _, self._limit, since = record
                self._deadline = since - self._started + self._limit

    def _position(self, pids: set[int]) -> object:
        # Output that goes to a file, as under pytest's capture, is progress too.
        written = [procfs.file_size(pid, f"fd/{fd}") for pid in sorted(pids) for fd in (1, 2)]
        return sum(written), set(filter(None, map(self._tree.position, pids)))

    def _deadlocked(self, pids: set[int]) -> bool:
        tree = self._tree
        if not self._proof.holds(pids, tree.own_threads(pids), self._now()):
            return False
        waits = tree.read_waits(pids)
        tree.tracer.freeze(pids)
        if any(alarm.may_ring(pid, tree.tracer) for pid in pids):
            self._handle_events()
            return False
        self._stop("deadlock", waits=waits)
        return True

    def _send_backtraces(self) -> None:
        pids = self._tree.pids()
        self._controller.channel.send(Backtraces(self._tree.capture_all(pids, self._tree.read_waits(pids))))

    def _stop(self, why: Stop, limit: float = 0.0, waits: dict[int, str] | None = None) -> None:
        tree, seen = self._tree, self._seen
        seen.stop, seen.limit, seen.seconds = why, limit, self._now()
        self._send_provisional()
        pids = tree.pids()
        for process in tree.capture_all(pids, waits or tree.read_waits(pids)):
            tree.processes.setdefault(process.pid, process)
        tree.kill(self._all_but_trackers(pids))

    def _all_but_trackers(self, pids: set[int]) -> set[int]:
        """multiprocessing's tracker frees the others' shared memory once they are gone."""
        return {pid for pid in pids if "multiprocessing.resource_tracker" not in procfs.read(pid, "cmdline")}

    def _clean_up(self) -> None:
        tree = self._tree
        if not tree.traced:
            self._handle_events()
        deadline = time.monotonic() + (0 if self._controller.channel.closed else GRACE_SECONDS)
        while (pids := tree.pids()) and time.monotonic() < deadline:
            self._wait(0.01)
        self._seen.leftovers = 0 if tree.killing else len(pids)
        deadline, latest = time.monotonic() + KILL_SECONDS, time.monotonic() + 10 * KILL_SECONDS
        while pids and time.monotonic() < deadline:
            tree.kill(pids)
            self._wait(0.05)
            pids = tree.pids()
            # One that is running is on its way out, but freeing many gigabytes takes time.
            if any(procfs.stat(pid)[:1] == ["R"] for pid in pids):
                deadline = min(max(deadline, time.monotonic() + 1), latest)
        self._seen.unkillable = sorted(pids)
        self._output.drain()

    def _send_provisional(self) -> None:
        self._controller.channel.send(Provisional(self._summary()))

    def _summary(self) -> Observation:
        seen, tree = self._seen, self._tree
        apply_notes(seen, self._launch.notes.read())
        seen.death = tree.deaths.get(tree.root)
        seen.child_deaths = [death for death in tree.deaths.values() if death.pid != tree.root]
        seen.processes = list(tree.processes.values())
        seen.libraries = list(tree.libraries.values())
        seen.last_progress, seen.longest_pause = self._progress.last, self._progress.longest_pause
        seen.output = self._output.log.text()
        seen.stdout_tail, seen.stderr_tail = self._output.log.stream_tail(1), self._output.log.stream_tail(2)
        return seen

    def _conclude(self) -> Observation:
        for pid in self._tree.close():
            self._note_exec(pid)
        seen = self._summary()
        seen.kernel_log, seen.out_of_memory = self._kernel.close()
        return seen

"""Follows one case to its end: its limits, its output and the clean-up."""

import math
import select
import signal
import time

from msgspec.structs import replace

from repro.engine.channel import Backtraces, Channel, Exiting, Output, Provisional, Stalled
from repro.engine.supervisor.census import Census
from repro.engine.supervisor.clock import TICK, Clock
from repro.engine.supervisor.gpu_watch import GpuWatch
from repro.engine.supervisor.launch import Launch
from repro.engine.supervisor.output import Pipes
from repro.engine.supervisor.proof import CaseProof
from repro.engine.supervisor.script_notes import apply_notes
from repro.engine.supervisor.stillness import Stillness
from repro.engine.supervisor.traced_tree import TracedTree
from repro.engine.supervisor.tracer import Tracer
from repro.engine.supervisor.tree import Tree
from repro.engine.verdict.endings import stopped
from repro.engine.verdict.observation import Ending, Observation, Stop
from repro.engine.worker._repro_server import DEVICES
from repro.evidence.kernel_log import KernelWindow
from repro.evidence.ranks import ranks_in
from repro.machine import linux, procfs
from repro.machine.cpu import shared_memory
from repro.model import Outcome, Process

MEMORY_TICK = 0.02
# A scheduler that ends the case will tell the harness too, but may do so later.
PREEMPTION_SECONDS = 2.0
# For helpers that tidy up when their parent ends, such as multiprocessing's resource tracker.
GRACE_SECONDS = 0.3
KILL_SECONDS = 3.0


class Monitor:
    """A case runs until its main process is gone or we stop it. Then we clean up, and sum up what we saw."""

    def __init__(self, launch: Launch, channel: Channel, signals: linux.SignalQueue) -> None:
        request = launch.request
        self._launch, self._channel, self._signals = launch, channel, signals
        self._seen = Observation(pid=launch.pid, forked=launch.forked, started=time.time())
        self._output = Pipes(launch.pipes, channel if request.echo else None)
        self._limit = self._deadline = request.limits.timeout or math.inf
        self._stall = request.limits.stall or math.inf
        self._shared_memory = shared_memory() if request.limits.memory else 0
        self._announces_exit = launch.forked and bool(request.preload)
        self._stopped: list[Process] = []
        self._clock = Clock()
        self._tree = self._follow()
        self._tree.census.ranks.update(dict.fromkeys(ranks_in(request.env)[:1]))
        self._stillness = Stillness(self._tree, request.results, request.patience)
        self._progress = self._stillness.progress
        self._proof = CaseProof(self._tree, request.program, self._say)
        launch.release(self._tree.reports.folder if self._tree.reports else "")
        self._kernel = KernelWindow()
        self._gpus = GpuWatch(self._seen, self._tree, request.mailbox, self._kernel)

    def _follow(self) -> Tree:
        tracer, census = Tracer(), Census(self._launch.pid, self._clock, self._output.last_words)
        if self._launch.request.trace and tracer.seize(self._launch.pid):
            return TracedTree(self._launch, self._clock, census, tracer, self._note_end)
        from repro.engine.supervisor.untraced_tree import UntracedTree

        return UntracedTree(self._launch, self._clock, census)

    def run(self) -> Observation:
        try:
            for descriptor, data in self._launch.import_output:
                self._output.take(descriptor, data)
            next_look = min(TICK, self._deadline)
            while self._is_running():
                self._wait(min(next_look - self._clock.now(), self._announce_exit(), self._check_memory()))
                if self._clock.now() >= next_look or not self._clock.running:
                    self._look()
                    next_look = min(self._clock.now() + TICK, self._deadline)
        finally:
            self._tree.adjust_clock()
            self._seen.seconds = self._seen.seconds or self._clock.now()
            self._stillness.nodes.close()
            self._clean_up()
        self._tree.close()
        self._gpus.conclude()
        self._seen.kernel_log, self._seen.out_of_memory = self._kernel.close()
        return self._summary()

    def _is_running(self) -> bool:
        # A process can be dead and yet stuck in a driver as the kernel closes its files.
        death = self._tree.root_death
        given_up = death and self._clock.now() - death.at > KILL_SECONDS
        return not (self._tree.root_gone or given_up or self._seen.stop)

    def _announce_exit(self) -> float:
        """Returns how soon to look again."""
        if not self._announces_exit:
            return math.inf
        apply_notes(self._seen, self._launch.notes)
        if self._seen.finalized:
            self._announces_exit, root = False, self._tree.root
            # A device is given back only at the very end.
            files = (procfs.link(root, f"fd/{descriptor}") for descriptor in procfs.numbers(root, "fd"))
            clean = self._seen.ending == Ending() and self._tree.pids() == {root}
            if clean and not any(file.startswith(DEVICES) for file in files):
                self._channel.send(Exiting())
        return max(0.01, self._clock.now() / 20)

    def _check_memory(self) -> float:
        """Returns how soon to look again."""
        if (limit := self._launch.request.limits.memory) is None:
            return math.inf
        used = self._tree.memory(self._tree.pids()) + max(shared_memory() - self._shared_memory, 0)
        if used > limit:
            # Taking backtraces would give it time to grow.
            self._seen.stop, self._seen.limit = "memory", limit
            self._tree.kill(self._tree.pids())
        return MEMORY_TICK

    def _wait(self, seconds: float) -> None:
        channel, pipes = self._channel, self._launch.pipes
        watched = [self._signals.descriptor, *pipes]
        watched += [] if channel.closed else [channel.connection.fileno()]
        seconds = max(0.001, min(seconds, self._tree.longest_sleep))
        ready, writable, _ = select.select(watched, [channel.connection] * bool(channel.backlog), [], seconds)
        for pipe in set(ready).intersection(pipes):
            if self._output.read(pipe) and self._is_running():
                self._progress.heard(self._clock.now())
        if writable:
            channel.flush()
        if channel.connection.fileno() in ready:
            channel.fill()
        if channel.closed:
            self._seen.stop = "harness"
        for received in self._signals.drain():
            if received.number == signal.SIGCHLD:
                self._tree.hear(received)
            elif self._is_running() and received.number == signal.SIGUSR1:
                with self._clock.paused():
                    channel.send(Backtraces(self._tree.capture_all()))
            elif self._is_running():
                self._stop("interrupted")
            elif received.number == signal.SIGTERM and self._tree.told_to_end is not None:
                self._seen.stop = "interrupted"
        self._tree.update()

    def _look(self) -> None:
        self._tree.adjust_clock()
        tree, progress, now = self._tree, self._progress, self._clock.now()
        if tree.root_death or self._seen.stop or not self._clock.running:
            return
        # pytest-timeout may time only a part of a test's process.
        for _, limit, since in (note for note in self._launch.notes.read() if note[0] == "timer"):
            self._limit, self._deadline = limit, since - self._clock.started + limit
        pids, quiet = tree.pids(), now - progress.last_output >= TICK
        tree.memory(pids)
        self._gpus.look(pids, now)
        if quiet and self._proof.holds(pids, now):
            self._stop("deadlock")
            return
        at_a_limit = now - progress.last >= self._stall or now >= self._deadline
        still = self._stillness.look(now, min(self._limit, self._stall), force=at_a_limit)
        if tree.root_death:
            return
        if still >= self._stall or self._stillness.given_up_elsewhere:
            self._stop("stall", self._stall)
        elif now >= self._deadline:
            self._stop("timeout", self._limit)
        elif self._stillness.take_notice(now):
            seen = replace(self._summary(), stop="stall", seconds=now, processes=self._stillness.processes)
            self._channel.send(Stalled(seen))

    def _say(self, text: str) -> None:
        if self._launch.request.echo:
            self._channel.send(Output(2, f"repro: {text}\n".encode()))

    def _stop(self, why: Stop, limit: float = 0.0) -> None:
        self._seen.stop, self._seen.limit = why, limit
        self._gpus.conclude()
        if why in ("deadlock", "interrupted"):
            self._stillness.look(self._clock.now(), limit, force=True)
        self._note_end()
        nodes, stuck = self._stillness.nodes, stopped(self._seen).outcome is Outcome.HANG
        # Nothing outside has a part in a proven deadlock.
        stuck &= why != "deadlock"
        if stuck and not self._stillness.given_up_elsewhere:
            nodes.give_up(self._seen.seconds - self._progress.last)
        with self._clock.paused():
            self._stopped = processes = self._tree.capture_all()
        if ranks := [process for process in processes if process.rank]:
            self._tree.add_pending(ranks)
        if stuck:
            nodes.await_others(self._tree.update)
        living = self._tree.pids()
        # multiprocessing's tracker frees the others' shared memory once they are gone.
        tracker = "multiprocessing.resource_tracker"
        self._tree.kill(
            [
                each.pid
                for each in processes
                if each.pid in living and tracker not in procfs.read(each.pid, "cmdline")
            ]
        )

    def _note_end(self) -> None:
        self._seen.seconds = self._clock.now()
        self._channel.send(Provisional(self._summary()))

    def _await_preemption(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self._seen.stop:
            self._wait(0.05)

    def _clean_up(self) -> None:
        tree = self._tree
        tree.update()
        if tree.told_to_end is not None:
            self._await_preemption(tree.told_to_end + PREEMPTION_SECONDS - self._clock.now())
        deadline = time.monotonic() + (0 if self._channel.closed else GRACE_SECONDS)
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

    def _summary(self) -> Observation:
        seen, tree, log = self._seen, self._tree, self._output.log
        apply_notes(seen, self._launch.notes)
        seen.kind, seen.traced, seen.death = tree.kind, tree.traced, tree.root_death
        seen.child_deaths = [death for death in tree.census.deaths if death.pid != tree.root]
        seen.told_to_end, seen.secrets = tree.told_to_end is not None, tree.census.secrets
        seen.ranks, seen.ended = list(tree.census.ranks), time.time()
        seen.cooperated = self._stillness.nodes.met
        seen.pythons = tree.census.pythons_by_work()
        seen.peak_memory, seen.address_space = tree.peak_memory, tree.address_space
        living = (process for process in self._stopped if process.pid not in tree.processes)
        seen.processes = [*tree.processes.values(), *living]
        seen.libraries = list(tree.libraries.values())
        seen.last_progress, seen.longest_pause = self._progress.last, self._progress.longest_pause
        seen.output, seen.stdout_tail, seen.stderr_tail = log.text(), log.stream_tail(1), log.stream_tail(2)
        return seen

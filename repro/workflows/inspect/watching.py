"""Watches a living job until it moves, or has stood still for long enough to be called stuck."""

import signal
import time
from collections.abc import Callable, Sequence

from repro.engine.channel import PATIENCE
from repro.engine.verdict.endings import Verdict, stopped
from repro.engine.verdict.observation import Observation
from repro.errors import ReproError
from repro.evidence.collectives import is_idle, is_loader_worker, main_thread, waits_for_a_batch
from repro.evidence.deadlock import DeadlockProof, doubt
from repro.evidence.gpu_use import gpus_used
from repro.evidence.heartbeats import is_timer, is_torchrun
from repro.evidence.holding import read_strangers
from repro.evidence.libraries import mapped_libraries
from repro.evidence.outsiders import outsider_can_wake
from repro.evidence.process import JobReader, with_native_frames
from repro.evidence.programs import has_python, kind_of
from repro.evidence.progress import BUSY_SHARE, Progress
from repro.evidence.ranks import srun_tasks
from repro.evidence.sampler import Sampler, may_read
from repro.evidence.waits import read_waits, wait_of
from repro.machine import procfs
from repro.model import Cause, Outcome, Process, Thread
from repro.secrets import values_in
from repro.workflows.inspect.access import how_to_read, why_not_held

SHORTEST_WATCH = 0.7
"""Enough for a job in which every thread that matters is blocked, and none will wake by itself soon."""
NOTICE_SECONDS = 3.0
LOOK_SECONDS = 0.1


def watch(
    asked: Sequence[int], stall: float | None, on_stalled: Callable[[Observation, Verdict], None]
) -> tuple[Observation, Verdict]:
    job, progress, proof = _Job(asked), Progress(sees_output=False), DeadlockProof()
    started, noticed, provable = time.monotonic(), False, True
    cpu = job.cpu_seconds()
    while True:
        now = time.monotonic() - started
        processes = job.glance()
        progress.sample(now, processes)
        if progress.last or not processes:
            ended = "" if processes else "it has just ended"
            return job.seen(processes, 0), Verdict(Outcome.RUNNING, Cause("moving", message=ended))
        if now >= SHORTEST_WATCH and _is_suspended(processes):
            return job.seen(job.capture(), 0), Verdict(Outcome.RUNNING, Cause("suspended"))
        if provable and not job.closed and proof.holds(job.pids, (), now):
            if not doubt(job.pids, job.glance):
                seen = job.seen(job.capture(), now)
                seen.stop = "deadlock"
                return seen, stopped(seen)
            provable = False
        resting = now >= SHORTEST_WATCH and not (provable and proof.is_under_way and now < NOTICE_SECONDS)
        resting = resting and job.cpu_seconds() - cpu < BUSY_SHARE * now and not job.closed
        if now >= (stall or PATIENCE) or (stall is None and resting and not _could_move(processes)):
            seen = job.seen(job.capture(), now)
            return seen, stopped(seen)
        if now >= NOTICE_SECONDS and not noticed:
            noticed, seen = True, job.seen(processes, now)
            on_stalled(seen, stopped(seen))
        time.sleep(max(LOOK_SECONDS, now / 20))


class _Job:
    def __init__(self, asked: Sequence[int]) -> None:
        self._asked = asked
        self._roots = [int(procfs.status(pid).get("Tgid", pid)) for pid in asked]
        for pid, root in zip(asked, self._roots, strict=True):
            if root not in procfs.family([root]):
                raise ReproError(f"there is no running process {pid}; `ps -ef` lists them")
        self._reader = JobReader(self._roots[0], Sampler())
        self._warnings: list[str] = []
        self._find()
        # A shell that we may read says nothing of a job below it that we may not.
        if self.closed and not any(has_python(pid) for pid in self.pids):
            raise ReproError(f"may not read pid {self.closed[0]}: {how_to_read(self.closed[0], asked)}")

    def _find(self) -> None:
        family = procfs.family(self._roots)
        family |= srun_tasks(family)
        self.pids = set(filter(may_read, family))
        self.closed = sorted(family - self.pids)

    def cpu_seconds(self) -> float:
        return sum(procfs.cpu_seconds(tid) for pid in self.pids for tid in procfs.numbers(pid, "task"))

    def glance(self) -> list[Process]:
        self._find()
        return self._reader.glance(self.pids)

    def capture(self) -> list[Process]:
        """With native frames, for which each process is held for a moment."""
        waits, python = read_waits(self.pids), self._reader.sampler.threads(self.pids)
        launchers = {each.pid for each in self._reader.glance(self.pids) if is_torchrun(each)}
        threads = python | with_native_frames(
            {p: python[p] for p in python.keys() - launchers}, read_strangers
        )
        for pid in sorted(python.keys() - launchers):
            if kind_of(pid) == "python" and not any(
                frame.kind == "native" for each in threads[pid] for frame in each.frames
            ):
                self._warnings.append(f"no native frames for pid {pid}: {why_not_held(pid, self._asked)}")
                break
        return self._reader.processes(self.pids, threads, waits)

    def seen(self, processes: list[Process], seconds: float) -> Observation:
        closed = [f"may not read pid {pid}: {how_to_read(pid, self._asked)}" for pid in self.closed[:1]]
        return Observation(
            kind="command",
            pid=self._roots[0],
            stop="stall",
            seconds=seconds,
            processes=processes,
            libraries=[mapped_libraries(procfs.read(pid, "maps")) for pid in self.pids],
            gpus=set().union(*map(gpus_used, self.pids)),
            secrets=set().union(*(values_in(procfs.variables(pid), procfs.words(pid)) for pid in self.pids)),
            warnings=closed + self._warnings,
        )


def _is_suspended(processes: Sequence[Process]) -> bool:
    return all(main_thread(process).wait == "stopped" for process in processes)


def _is_idle_worker(process: Process) -> bool:
    return is_idle(process) and is_loader_worker(process)


def _matters(thread: Thread, process: Process) -> bool:
    """Not if it only serves, or waits for, another that is looked at."""
    if thread.tid == process.pid:
        return not (thread.heartbeat or waits_for_a_batch(thread) or _is_idle_worker(process))
    serves = any(frame.file.endswith("/multiprocessing/resource_sharer.py") for frame in thread.frames)
    return is_timer(thread) or not (thread.heartbeat or serves)


def _could_move(processes: Sequence[Process]) -> bool:
    """Whether a longer watch might show progress."""
    ranks = [process.rank for process in processes if process.rank]
    if len(ranks) < max((rank.of for rank in ranks), default=0) or any(
        gpus_used(each.pid) for each in processes
    ):
        return True
    if any(signal.SIGALRM in procfs.signals(each.pid, "SigCgt") for each in processes):
        return True
    waits = {
        thread.tid: wait_of(process.pid, thread.tid)
        for process in processes
        for thread in process.threads
        if _matters(thread, process)
    }
    uncertain = any(
        wait.kind in ("running", "stopped", "other", "signal", "gil") or wait.seconds < PATIENCE
        for wait in waits.values()
    )
    return uncertain or not waits or outsider_can_wake(waits, [process.pid for process in processes])

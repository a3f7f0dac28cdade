"""A job's living processes: their threads, waits and parts. Native frames need the caller to hold them."""

from collections.abc import Callable, Collection, Mapping

from msgspec.structs import replace

from repro.evidence import backtrace
from repro.evidence.heartbeats import mark_heartbeats
from repro.evidence.ranks import Ranker, label
from repro.evidence.sampler import Sampler, is_damaged
from repro.evidence.waits import Wait, wait_of
from repro.machine import procfs
from repro.model import Process, Thread

Threads = dict[int, list[Thread]]
"""By process."""


def read_threads(pid: int, *, native: bool = True) -> list[Thread]:
    return backtrace.overlay(pid, []) if is_damaged(pid) else backtrace.read_threads(pid, native=native)


class JobReader:
    def __init__(self, root: int, sampler: Sampler) -> None:
        self.sampler = sampler
        self._root, self._ranker = root, Ranker(root, sampler)

    def processes(
        self, pids: Collection[int], threads: Threads, waits: Mapping[int, Wait] | None = None
    ) -> list[Process]:
        """Once threads have been held, their `waits` must come from before that."""
        processes = []
        for pid in sorted(pids, key=lambda pid: (pid != self._root, pid)):
            own = threads.get(pid) or [Thread(tid=tid) for tid in procfs.numbers(pid, "task")]
            for thread in (thread for thread in own if thread.tid):
                if wait := wait_of(pid, thread.tid) if waits is None else waits.get(thread.tid):
                    thread.wait, thread.waits_on = wait.kind, wait.text
            processes.append(
                Process(pid=pid, label=label(pid, self._root), parent=procfs.parent_of(pid), threads=own)
            )
        self._ranker.assign(processes)
        mark_heartbeats(processes)
        return processes

    def glance(self, pids: Collection[int]) -> list[Process]:
        """Python frames alone, for which nothing is held."""
        return self.processes(pids, self.sampler.threads(pids))


def with_native_frames(python: Threads, read: Callable[[list[int]], Threads]) -> Threads:
    """Of the processes whose threads all sleep at the same places, one is unwound for all."""
    places = {pid: _places(pid, threads) for pid, threads in python.items()}
    firsts: dict[object, int] = {}
    first_of = {pid: firsts.setdefault(tuple(own.values()) or pid, pid) for pid, own in places.items()}
    unwound, found = read(list(firsts.values())), {}
    for pid, first in first_of.items():
        tids = dict(zip(places[first], places[pid], strict=True))
        copies = [replace(each, tid=tids.get(each.tid, each.tid)) for each in unwound.get(first, ())]
        found[pid] = copies or python[pid]
    return found


def _places(pid: int, threads: list[Thread]) -> dict[int, str]:
    """Each thread's Python frames, its call, and what is not chance of its two pointers."""
    frames, places = {thread.tid: thread.frames for thread in threads}, {}
    for tid in procfs.numbers(pid, "task"):
        call, *words = procfs.read(tid, "syscall").split() or [""]
        if len(words) < 8 or not any(frames.values()):
            return {}
        stack, counter = (int(word, 16) for word in words[-2:])
        depth = int("".join(procfs.stat(pid)[25:26]) or 0) - stack if tid == pid else stack % 4096
        places[tid] = repr(
            (tid != pid, procfs.read(tid, "comm"), frames.get(tid), call, depth, counter % 4096)
        )
    return dict(sorted(places.items(), key=lambda place: place[1]))

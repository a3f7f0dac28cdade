"""One process's threads, with their backtraces and waits. Native frames need the caller to hold them."""

from collections.abc import Mapping

from repro.evidence import backtrace, sampler
from repro.evidence.waits import Wait
from repro.machine import procfs
from repro.model import Process, Thread


def read_threads(pid: int, *, native: bool = True) -> list[Thread]:
    # A fault can leave Python's frames in a state that would take pystack, and us, down.
    if sampler.sample(pid) == sampler.UNREADABLE:
        return backtrace.overlay(pid, [])
    return backtrace.read_threads(pid, native=native)


def living_process(pid: int, root: int, threads: list[Thread], waits: Mapping[int, Wait]) -> Process:
    """`root` is the first process of its job."""
    threads = threads or [Thread(tid=tid) for tid in procfs.numbers(pid, "task")]
    for thread in threads:
        if wait := waits.get(thread.tid):
            thread.wait, thread.waits_on = wait.kind, wait.text
    return Process(pid=pid, label=procfs.label(pid, root), threads=threads)

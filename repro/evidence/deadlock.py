"""Proves that every thread of every process waits on the others, and that nothing else can wake one."""

from collections.abc import Callable, Collection

from repro.evidence.outsiders import outsider_can_wake, unseen_outsider_can_wake
from repro.evidence.signals import code_expects_a_signal, expects_a_signal
from repro.evidence.waits import Wait, read_waits, wait_of
from repro.machine import procfs
from repro.model import Process

STILL_SECONDS = 0.6
FEWEST_LOOKS = 4
# A thread that waits for the GIL wakes every 5 ms, and goes straight back to sleep.
GIL_WAITER_CPU_SECONDS = 0.05


class DeadlockProof:
    """One look is not atomic; but if no thread was scheduled between looks, all slept at one moment."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._switches: dict[int, str] = {}
        self._gil_cpu = 0.0
        self._since = 0.0
        self._looks = 0

    @property
    def is_under_way(self) -> bool:
        """Every wait was endless at the last look."""
        return self._looks > 0

    def holds(self, pids: Collection[int], ignored: Collection[int], now: float) -> bool:
        waits = _endless_waits(pids, ignored)
        if not waits:
            self.reset()
            return False
        for_gil = [tid for tid, wait in waits.items() if wait.kind == "gil"]
        switches = {tid: "" if tid in for_gil else _switches(tid) for tid in waits}
        gil_cpu, allowed = sum(map(procfs.cpu_seconds, for_gil)), GIL_WAITER_CPU_SECONDS * len(for_gil)
        if switches != self._switches or gil_cpu - self._gil_cpu > allowed:
            self._switches, self._gil_cpu, self._since, self._looks = switches, gil_cpu, now, 0
        self._looks += 1
        if self._looks < FEWEST_LOOKS or now - self._since < STILL_SECONDS:
            return False
        self.reset()
        return not outsider_can_wake(waits, pids)


def doubt(
    pids: Collection[int], glance: Callable[[], list[Process]], command: str = "", ours: int = 0
) -> str:
    """What could still wake a job whose waits hold. `ours` is a signal that only we send."""
    if any(expects_a_signal(pid, ours) for pid in pids):
        return "a signal"
    waits, processes = read_waits(pids), glance()
    if unseen_outsider_can_wake(processes, waits):
        return "a process that we cannot see into"
    return "a signal" if code_expects_a_signal(processes, command) else ""


def _endless_waits(pids: Collection[int], ignored: Collection[int]) -> dict[int, Wait]:
    waits = {}
    for pid in pids:
        for tid in procfs.numbers(pid, "task"):
            if tid not in ignored:
                waits[tid] = wait_of(pid, tid)
                if not waits[tid].endless:
                    return {}
    return waits


def _switches(tid: int) -> str:
    status = procfs.status(tid)
    return f"{status.get('voluntary_ctxt_switches')} {status.get('nonvoluntary_ctxt_switches')}"

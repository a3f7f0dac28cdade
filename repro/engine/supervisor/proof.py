"""Proves a case's deadlock: every thread waits on the others, and nothing else can wake one."""

from collections.abc import Callable

from repro.engine.supervisor.tree import Tree
from repro.engine.worker._repro_self_report import FORCE_FRAMES
from repro.evidence.deadlock import DeadlockProof
from repro.evidence.outsiders import unseen_outsider_can_wake
from repro.evidence.signals import code_expects_a_signal, expects_a_signal
from repro.evidence.waits import read_waits

LONGEST_DOUBT = 30.0


class CaseProof:
    def __init__(self, tree: Tree, command: str, say: Callable[[str], None]) -> None:
        self._tree, self._command, self._say = tree, command, say
        self._waits = DeadlockProof()
        self._not_before = 0.0

    def holds(self, pids: set[int], now: float) -> bool:
        if now < self._not_before or not self._waits.holds(pids, self._tree.own_threads(pids), now):
            return False
        if not (doubt := self._doubt(pids)):
            return True
        if not self._not_before:
            self._say(f"it looks deadlocked, but {doubt} could still wake it")
        self._not_before = now + min(max(now / 4, 1), LONGEST_DOUBT)
        return False

    def _doubt(self, pids: set[int]) -> str:
        if any(expects_a_signal(pid, FORCE_FRAMES) for pid in pids):
            return "a signal"
        waits, processes = read_waits(pids), self._tree.glance()
        if unseen_outsider_can_wake(processes, waits):
            return "a process that we cannot see into"
        return "a signal" if code_expects_a_signal(processes, self._command) else ""

"""Proves a case's deadlock: every thread waits on the others, and nothing else can wake one."""

from collections.abc import Callable

from repro.engine.supervisor.tree import Tree
from repro.engine.worker._repro_self_report import FORCE_FRAMES
from repro.evidence.deadlock import DeadlockProof, doubt

LONGEST_DOUBT = 30.0


class CaseProof:
    def __init__(self, tree: Tree, command: str, say: Callable[[str], None]) -> None:
        self._tree, self._command, self._say = tree, command, say
        self._waits = DeadlockProof()
        self._not_before = 0.0

    def holds(self, pids: set[int], now: float) -> bool:
        if now < self._not_before or not self._waits.holds(pids, self._tree.own_threads(pids), now):
            return False
        if not (waker := doubt(pids, self._tree.glance, self._command, FORCE_FRAMES)):
            return True
        if not self._not_before:
            self._say(f"it looks deadlocked, but {waker} could still wake it")
        self._not_before = now + min(max(now / 4, 1), LONGEST_DOUBT)
        return False

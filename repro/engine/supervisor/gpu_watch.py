"""What a case does to the GPUs: which it uses, and whether it made one fault."""

import os
from collections.abc import Collection

from repro.engine.supervisor.mailbox import read_mailbox
from repro.engine.supervisor.tree import Tree
from repro.engine.verdict.observation import Observation
from repro.evidence.gpu_use import gpus_used
from repro.evidence.kernel_log import KernelWindow

LOOK_SHARE = 0.05
"""The pause between two looks, as a share of the time so far."""


class GpuWatch:
    def __init__(self, seen: Observation, tree: Tree, mailbox: str, kernel: KernelWindow) -> None:
        self._seen, self._tree, self._mailbox, self._kernel = seen, tree, mailbox, kernel
        self._next_look = 0.0 if mailbox or os.path.exists("/dev/dri") else None
        self._concluded = False

    def look(self, pids: Collection[int], now: float) -> None:
        if self._next_look is not None and now >= self._next_look:
            self._seen.gpus.update(*map(gpus_used, pids))
            self._next_look = now * (1 + LOOK_SHARE)

    def conclude(self) -> None:
        """Only the first time counts: killing a process that has work on a GPU may be logged as its fault."""
        if not self._concluded:
            self._concluded = True
            if self._mailbox:
                read_mailbox(self._mailbox, self._seen)
            self._seen.gpu_error = self._seen.gpu_error or self._kernel.fault_of(self._tree.ever())

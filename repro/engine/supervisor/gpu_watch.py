"""What a case does to the GPUs: which it uses, whether it made one fault, and what one is stuck in."""

import os
import time
from collections.abc import Callable, Collection, Sequence

from repro.engine.supervisor.mailbox import read_mailbox
from repro.engine.supervisor.tree import Tree
from repro.engine.verdict.observation import Observation
from repro.evidence import cuda_dump
from repro.evidence.gpu_use import gpus_used
from repro.evidence.kernel_log import KernelWindow
from repro.model import Process

LOOK_SHARE = 0.05
"""The pause between two looks, as a share of the time so far."""
DUMP_SECONDS = 10.0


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

    def ask_for_dumps(self, processes: Sequence[Process]) -> set[int]:
        """Of those in which Python waits for CUDA. This ends them, once they are let go."""
        return {
            process.pid
            for process in processes
            if self._mailbox and _waits_for_cuda(process) and cuda_dump.ask(self._mailbox, process.pid)
        }

    def read_dumps(self, pids: set[int], wait: Callable[[float], None]) -> None:
        deadline = time.monotonic() + DUMP_SECONDS
        while pids & self._tree.pids() and time.monotonic() < deadline:
            wait(0.02)
        self._tree.kill(pids & self._tree.pids())
        self._seen.kernels = {pid: cuda_dump.running_kernels(self._mailbox, pid) for pid in pids}


def _waits_for_cuda(process: Process) -> bool:
    files = ("\n".join(frame.file for frame in thread.frames) for thread in process.threads)
    return any("/libcuda.so" in each and (".py" in each or "/libtorch" in each) for each in files)

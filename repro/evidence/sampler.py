"""The Python frames of processes that go on running."""

import os
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from repro.evidence import backtrace
from repro.evidence.programs import has_python
from repro.evidence.readers import in_children
from repro.machine import procfs
from repro.model import Thread

T = TypeVar("T")
LONGEST_SAMPLE = 5


def may_read(pid: int) -> bool:
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except OSError as error:
        return not isinstance(error, PermissionError)
    return True


def _if_allowed(read: Callable[[int], T], pid: int) -> T | None:
    return read(pid) if may_read(pid) else None


def _python_threads(pid: int) -> list[Thread]:
    return backtrace.read_threads(pid, native=False)


def is_damaged(pid: int) -> bool:
    """A fault can leave Python's frames in a state that would take pystack, and us, down."""
    return pid not in in_children(partial(_if_allowed, _python_threads), [pid], LONGEST_SAMPLE)


class Sampler:
    def __init__(
        self, resume: Callable[[], None] = lambda: None, hold: Callable[[int], bool] = lambda _: False
    ) -> None:
        """Yama lets a tracer read what its children may not. To be safe, it must `hold` the process.

        `resume` lets that go on, and is called often while we wait.
        """
        self._resume, self._hold = resume, hold
        self._known: dict[int, tuple[list[str], list[Thread]]] = {}

    def threads(self, pids: Collection[int]) -> dict[int, list[Thread]]:
        """A process none of whose threads has run is not read again. One that cannot be read is left out."""
        runs = {pid: [procfs.read(tid, "schedstat") for tid in procfs.numbers(pid, "task")] for pid in pids}
        still = {
            pid: known
            for pid, known in self._known.items()
            if known[0] == runs.get(pid) and all(run.partition(" ")[0].strip("0") for run in known[0])
        }
        read = self.apply(_python_threads, list(filter(has_python, set(pids) - still.keys())))
        self._known = still | {pid: (runs[pid], threads) for pid, threads in read.items()}
        return {pid: list(map(replace, threads)) for pid, (_, threads) in self._known.items()}

    def apply(self, read: Callable[[int], T], pids: Iterable[int]) -> dict[int, T]:
        found = {}
        allowed = partial(_if_allowed, read)
        for pid, answer in in_children(allowed, pids, LONGEST_SAMPLE, while_waiting=self._resume).items():
            if answer is not None:
                found[pid] = answer
            elif may_read(pid) and self._hold(pid):
                found[pid] = read(pid)
                self._resume()
        return found

"""The descriptors that a case gets from the user's shell, as in `repro run x.py -- <(...)` or `< data`."""

import os
import re
import stat
from contextlib import suppress

from repro.errors import ReproError
from repro.machine import procfs
from repro.machine.pipes import enlarge, is_abandoned, is_read_end, waiting_bytes
from repro.model import Workload

WRITER_SECONDS = 1.0
"""For the writer of a pipe to finish."""
_NAMED = re.compile(r"(?:/dev/fd/|/proc/self/fd/|<&)(\d+)")


def inherited() -> list[int]:
    """Python's own are closed on `exec`, and these are not."""
    found = []
    for descriptor in procfs.numbers(os.getpid(), "fd"):
        with suppress(OSError):
            if descriptor > 2 and os.get_inheritable(descriptor):
                found.append(descriptor)
    return found


def is_fed() -> bool:
    """Whether standard input is a file or a pipeline. A terminal, or a pipe that ssh or a CI runner merely
    holds open, would leave an unattended case waiting for good."""
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return False
    if not stat.S_ISFIFO(mode):
        return stat.S_ISREG(mode)
    waiting = waiting_bytes(0)
    return waiting > 0 if is_abandoned(0) else waiting >= 1 << 16 or _has_a_sibling_writer()


def _has_a_sibling_writer() -> bool:
    above = procfs.ancestry(os.getppid())
    end = f"{procfs.link(os.getpid(), 'fd/0')} write"
    return any(end in procfs.ends(pid, 1) for pid in set(procfs.all_pids()) - above)


class Inputs:
    """The supervisor gives each run its own copy of a file, or of a pipe whose writer has finished."""

    def __init__(self) -> None:
        self.stdin = is_fed()
        self.descriptors = inherited()
        self._streamed: set[int] = set()

    def read_by(self, workload: Workload) -> set[int]:
        named = {int(number) for number in _NAMED.findall(" ".join(workload.plain_words("")))}
        return named.intersection(self.descriptors) | ({0} if self.stdin else set())

    def claim(self, workload: Workload) -> bool:
        """For one run. Returns whether it may read any."""
        wanted = self.read_by(workload)
        for pipe in (each for each in wanted if is_read_end(each)):
            if pipe in self._streamed and (pipe or (is_abandoned(pipe) and not waiting_bytes(pipe))):
                name = f"/dev/fd/{pipe}" if pipe else "standard input"
                raise ReproError(f"{name} is a pipe, and the first run has used it up; save it to a file")
            enlarge(pipe)
            if not is_abandoned(pipe, WRITER_SECONDS * (pipe not in self._streamed)):
                self._streamed.add(pipe)
        return bool(wanted)
